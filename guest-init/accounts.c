#include "guest-init/accounts.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIELD_NAME = 0,
    FIELD_ID = 2,
    FIELD_GID = 3,
    FIELD_MEMBERS = 3,
    FIELD_HOME = 5,
    FIELDS = 7,
};

bool account_parse_id(const char *text, uint32_t *id)
{
    char *end;
    unsigned long long number = strtoull(text, &end, 10);
    *id = (uint32_t)number;
    return isdigit((unsigned char)*text) && *end == '\0' && number < UINT32_MAX;
}

static bool parse_line(char *line, struct account *account)
{
    char *fields[FIELDS] = {0};
    line[strcspn(line, "\r\n")] = '\0';
    for (size_t i = 0; i < FIELDS; i++)
        fields[i] = strsep(&line, ":");
    *account = (struct account){
        .name = fields[FIELD_NAME], .home = fields[FIELD_HOME], .members = fields[FIELD_MEMBERS]};
    if (*account->name == '#' || !fields[FIELD_ID])
        return false;
    if (account->home && !account_parse_id(fields[FIELD_GID], &account->gid))
        return false;
    return account_parse_id(fields[FIELD_ID], &account->id);
}

/* Skips malformed lines. */
static bool read_account(FILE *file, struct account *account)
{
    static char *line;
    static size_t capacity;
    while (getline(&line, &capacity, file) > 0) {
        if (parse_line(line, account))
            return true;
    }
    return false;
}

bool account_find(const char *path, const char *name, uint32_t id, struct account *found)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool matches = false;
    while (!matches && read_account(file, found))
        matches = name ? strcmp(found->name, name) == 0 : found->id == id;
    fclose(file);
    return matches;
}

static bool is_member(char *members, const char *user)
{
    for (const char *member; (member = strsep(&members, ", \t"));) {
        if (strcmp(member, user) == 0)
            return true;
    }
    return false;
}

size_t account_add_groups(const char *path, const char *user, uint32_t *groups, size_t count,
                          size_t capacity)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return count;
    for (struct account group; count < capacity && read_account(file, &group);) {
        if (is_member(group.members, user))
            groups[count++] = group.id;
    }
    fclose(file);
    return count;
}
