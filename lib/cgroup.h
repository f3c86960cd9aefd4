/* CPU limits, through a cgroup v2 that was delegated to the caller and is named by $THAW_CGROUP. */
#ifndef LIB_CGROUP_H
#define LIB_CGROUP_H

#include "lib/helper.h"

int32_t cgroup_check(thaw_error *error);

/* Moves the helper to a cgroup of its own, which is removed after it. */
int32_t cgroup_limit_cpu(struct helper *helper, uint64_t percent, thaw_error *error);

#endif
