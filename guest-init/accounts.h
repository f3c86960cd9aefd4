/*
 * /etc/passwd and /etc/group. musl's reader drops the last character of a file with no final
 * newline, and keeps the CR of a CRLF.
 */
#ifndef GUEST_INIT_ACCOUNTS_H
#define GUEST_INIT_ACCOUNTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ACCOUNT_USERS "/etc/passwd"
#define ACCOUNT_GROUPS "/etc/group"

/* A line of either file. Its texts are good until the next one is read. */
struct account {
    const char *name;
    uint32_t id;
    uint32_t gid;     /* of a user */
    const char *home; /* of a user */
    char *members;    /* of a group, with commas between them */
};

bool account_parse_id(const char *text, uint32_t *id);

/* Finds `name`, or `id` if that is NULL. */
bool account_find(const char *path, const char *name, uint32_t id, struct account *found);

/* Adds the groups that list `user` to the `count` in `groups`, and returns the new count. */
size_t account_add_groups(const char *path, const char *user, uint32_t *groups, size_t count,
                          size_t capacity);

#endif
