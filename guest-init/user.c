#include "guest-init/user.h"

#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

#define USER_TEXT_SIZE 512
#define GROUPS_MAX 1024

static bool parse_id(const char *text, uint32_t *id)
{
    char *end;
    unsigned long long number = strtoull(text, &end, 10);
    *id = (uint32_t)number;
    return isdigit((unsigned char)*text) && *end == '\0' && number < UINT32_MAX;
}

static bool find_account(const char *name, struct user *user)
{
    bool numeric = parse_id(name, &user->uid);
    const struct passwd *entry = numeric ? getpwuid(user->uid) : getpwnam(name);
    if (entry) {
        *user = (struct user){entry->pw_uid, entry->pw_gid, entry->pw_name, entry->pw_dir, true};
        return true;
    }
    if (numeric && user->uid != 0)
        *user = (struct user){.uid = user->uid, .home = "/"};
    return numeric || strcmp(name, "root") == 0;
}

static bool find_group(const char *name, struct user *user)
{
    if (parse_id(name, &user->gid))
        return true;
    const struct group *entry = getgrnam(name);
    user->gid = entry ? entry->gr_gid : 0;
    return entry || strcmp(name, "root") == 0;
}

bool user_find(const char *text, struct user *user)
{
    *user = (struct user){.name = "root", .home = "/root"};
    if (!text || !*text)
        return true;
    char account[USER_TEXT_SIZE];
    if (snprintf(account, sizeof account, "%s", text) >= (int)sizeof account)
        return false;
    char *group = strchr(account, ':');
    if (group)
        *group++ = '\0';
    if (*account && !find_account(account, user))
        return false;
    if (!group || !*group)
        return true;
    /* As in an OCI image's configuration, naming a group leaves out the others. */
    user->with_groups = false;
    return find_group(group, user);
}

/* musl's initgroups gives up beyond 32 groups. */
static bool join_groups(const struct user *user)
{
    gid_t groups[GROUPS_MAX];
    int count = GROUPS_MAX;
    return getgrouplist(user->name, user->gid, groups, &count) >= 0 &&
           setgroups((size_t)count, groups) == 0;
}

bool user_become(const struct user *user)
{
    if (user->with_groups && !join_groups(user))
        return false;
    if (user->uid == 0 && user->gid == 0)
        return true;
    return setgid(user->gid) == 0 && setuid(user->uid) == 0;
}
