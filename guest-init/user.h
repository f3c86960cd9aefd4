/* Who a child runs as. Only children call this, since it reads the disk. */
#ifndef GUEST_INIT_USER_H
#define GUEST_INIT_USER_H

#include <stdbool.h>
#include <sys/types.h>

struct user {
    uid_t uid;
    gid_t gid;
    const char *name; /* NULL for a uid that /etc/passwd does not have */
    const char *home;
    bool with_groups;
};

/* Reads "name", "uid", "name:group" or "uid:gid". NULL is root. Good until the next call. */
bool user_find(const char *text, struct user *user);
bool user_become(const struct user *user);

#endif
