/*
 * Steps by which a helper process gives up its rights. Each says whether it took effect, and each
 * must come before the first thread.
 */
#ifndef BASE_CONFINE_H
#define BASE_CONFINE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Closes every descriptor from `first` on, and empties the environment. */
void confine_inheritance(int first);

/* Becomes the user and group "nobody", unless it is not root to begin with. */
bool confine_leave_root(void);

/* The same for the user alone, but files are still used and made as root's. */
bool confine_leave_root_but_for_files(void);

/* Drops all capabilities, forbids gaining any, and forbids tracing by other processes. */
bool confine_privileges(void);
/* The same, but keeps those that it has of `capabilities`, which has a bit for each. */
bool confine_privileges_to(uint32_t capabilities);

/* New mount, network and IPC namespaces, with an empty root. Needs CAP_SYS_ADMIN. */
bool confine_namespaces(void);

/*
 * Landlock, after confine_privileges: nothing may be opened but the `readable` files and trees,
 * which end with NULL, and no process outside may be signalled.
 */
bool confine_files(const char *const *readable, bool keep_network);
/* The same for one open directory. Nothing in it may be run, and no device may be made there. */
bool confine_files_to_tree(int directory, bool is_writable);

/* Lowers a resource limit for good. */
bool confine_limit(int resource, uint64_t limit);

/* Fails if any THAW_JAIL_ layer is `missing`, and names it. `whose` is such as "the gateway's". */
int32_t confine_check_required(const char *whose, uint32_t missing, thaw_error *error);

#endif
