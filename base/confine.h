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

/* Drops all capabilities, forbids gaining any, and forbids tracing by other processes. */
bool confine_privileges(void);

/* New mount, network and IPC namespaces, with an empty root. Needs CAP_SYS_ADMIN. */
bool confine_namespaces(void);

/*
 * Landlock, after confine_privileges: nothing may be opened but the `readable` files and trees,
 * which end with NULL, and no process outside may be signalled.
 */
bool confine_files(const char *const *readable, bool keep_network);

/* Lowers a resource limit for good. */
bool confine_limit(int resource, uint64_t limit);

/* Fails if any THAW_JAIL_ layer is `missing`, and names it. `whose` is such as "the gateway's". */
int32_t confine_check_required(const char *whose, uint32_t missing, thaw_error *error);

#endif
