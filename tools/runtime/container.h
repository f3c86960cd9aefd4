/*
 * A container's folder, which is all that the verbs share. Its keeper holds a lock there for as
 * long as it lives, so a status never rests on a pid that may have been used again.
 */
#ifndef TOOLS_RUNTIME_CONTAINER_H
#define TOOLS_RUNTIME_CONTAINER_H

#include "tools/runtime/config.h"

enum status {
    CREATING = 1 << 0,
    CREATED = 1 << 1,
    RUNNING = 1 << 2,
    PAUSED = 1 << 3,
    STOPPED = 1 << 4,
    ALIVE = CREATED | RUNNING | PAUSED,
    ANY_STATUS = CREATING | ALIVE | STOPPED,
};

/* Its files. */
#define CONFIG_FILE "config.json"
#define BUNDLE_FILE "bundle"
#define CGROUP_FILE "cgroup"         /* the path of the one that the keeper is in */
#define OWN_CGROUP_FILE "own-cgroup" /* the same, if the runtime has made that */
#define SOCKET_FILE "socket"

struct container {
    const struct runtime *runtime;
    const char *id;
    path_t path;
    int folder;
    json_t *config; /* NULL if `create` was killed before it had stored that */
    /* As last looked at. */
    enum status status;
    pid_t keeper; /* 0 when it is stopped */
};

int32_t container_make(struct container *container, const struct runtime *runtime, const char *id,
                       const char *bundle, json_t *config, thaw_error *error);

/* Fails unless its status is among the `allowed`, and with THAW_E_NOT_FOUND if there is none. */
int32_t container_open(struct container *container, const struct runtime *runtime, const char *id,
                       unsigned allowed, thaw_error *error);
void container_look(struct container *container);

/* For the keeper. */
int32_t container_lock(const struct container *container, thaw_error *error);
int32_t container_set_status(struct container *container, enum status status, thaw_error *error);

int32_t container_write(const struct container *container, const char *name, const char *text,
                        thaw_error *error);
bool container_read_path(const struct container *container, const char *name, path_t path);

/* The OCI's state object. */
json_t *container_state(const struct container *container);

/* In removal.c. Gives the keeper `grace_ms` to end by itself, then kills it, and returns when it is
 * gone. */
int32_t container_end(struct container *container, int64_t grace_ms, thaw_error *error);

/* Ends it, removes all that it has left, and runs its last hooks. */
int32_t container_remove(struct container *container, thaw_error *error);

/* The file appears whole or not at all. */
int32_t write_whole_file(const char *path, const void *data, size_t length, thaw_error *error);
/* `path` may be NULL. */
int32_t write_pid_file(const char *path, pid_t pid, thaw_error *error);

/* In hooks.c. Runs those of one kind, such as "prestart", up to the first that fails. */
int32_t hooks_run(const struct container *container, const char *kind, thaw_error *error);

#endif
