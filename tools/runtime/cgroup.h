/* The host's cgroup of a container. It holds the keeper and its helpers, and so the whole VM. */
#ifndef TOOLS_RUNTIME_CGROUP_H
#define TOOLS_RUNTIME_CGROUP_H

#include "tools/runtime/container.h"

/* The folder for linux.cgroupsPath, or "" if there is none. */
int32_t cgroup_find(const struct runtime *runtime, const json_t *config, path_t path,
                    thaw_error *error);

/* Makes it if it is missing, and moves this process there. */
int32_t cgroup_enter(const struct container *container, const char *path, thaw_error *error);

/* Each setting is "FILE=VALUE". */
int32_t cgroup_set(const char *path, char *const *settings, thaw_error *error);

/*
 * Engines learn that a container ran out of memory only from its cgroup on the host. So this makes
 * the host's kernel kill what is left there, the caller too, unless the cgroup is another's.
 */
void cgroup_exhaust_memory(const struct container *container, const char *path);

/* Kills what is left in it, and waits for that. */
int32_t cgroup_remove(const char *path, thaw_error *error);

/* For a file of /proc or of a cgroup. */
bool write_setting(const char *folder, const char *name, const char *value);

#endif
