#include "guest-init/user.h"

#include <grp.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "guest-init/accounts.h"

#define USER_TEXT_SIZE 512
#define GROUPS_MAX 1024

static bool find_account(const char *name, struct user *user)
{
    static char found_name[USER_TEXT_SIZE], found_home[PATH_MAX];
    struct account entry;
    bool numeric = account_parse_id(name, &user->uid);
    if (account_find(ACCOUNT_USERS, numeric ? NULL : name, user->uid, &entry) && entry.home) {
        snprintf(found_name, sizeof found_name, "%s", entry.name);
        snprintf(found_home, sizeof found_home, "%s", entry.home);
        *user = (struct user){entry.id, entry.gid, found_name, found_home, true};
        return true;
    }
    if (numeric && user->uid != 0)
        *user = (struct user){.uid = user->uid, .home = "/"};
    return numeric || strcmp(name, "root") == 0;
}

static bool find_group(const char *name, struct user *user)
{
    if (account_parse_id(name, &user->gid))
        return true;
    struct account entry;
    bool found = account_find(ACCOUNT_GROUPS, name, 0, &entry);
    user->gid = found ? entry.id : 0;
    return found || strcmp(name, "root") == 0;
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

static bool join_groups(const struct user *user)
{
    gid_t groups[GROUPS_MAX] = {user->gid};
    size_t count = account_add_groups(ACCOUNT_GROUPS, user->name, groups, 1, GROUPS_MAX);
    return setgroups(count, groups) == 0;
}

bool user_become(const struct user *user)
{
    if (user->with_groups && !join_groups(user))
        return false;
    if (user->uid == 0 && user->gid == 0)
        return true;
    return setgid(user->gid) == 0 && setuid(user->uid) == 0;
}
