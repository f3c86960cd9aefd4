/* CPU limits, through a cgroup v2 that was delegated to the caller and is named by $THAW_CGROUP. */
#ifndef LIB_HOST_CGROUP_H
#define LIB_HOST_CGROUP_H

#include "base/error.h"

int32_t cgroup_check(thaw_error *error);

/* Makes a cgroup for one helper. The caller removes the folder `path`, and frees that text. */
int32_t cgroup_create(uint64_t cpu_percent, char **path, thaw_error *error);

#endif
