/* One build of a template, which runs on a thread of its own. */
#ifndef TOOLS_SERVER_BUILD_H
#define TOOLS_SERVER_BUILD_H

#include "tools/server/fleet.h"

#define BUILD_ID_SIZE sizeof "01234567-89ab-cdef-0123-456789abcdef"

enum build_state {
    BUILD_WAITING,
    BUILD_BUILDING,
    BUILD_READY,
    BUILD_FAILED,
};

struct build {
    char id[BUILD_ID_SIZE];
    json_t *names; /* in the store, one for each tag */
    json_int_t cpus;
    json_int_t memory_bytes;
    json_int_t disk_bytes;
    json_t *recipe; /* as the SDK sent it; constant once it is building */

    pthread_mutex_t lock; /* over the rest */
    enum build_state state;
    struct short_text step; /* "base", a number from 1, or "finalize" */
    json_t *log;
    size_t log_bytes;
    thaw_error failure;
};

/* ---- builder.c ---- */

int32_t build_check_recipe(const json_t *recipe, thaw_error *error);

/* A thread's whole work, on a build. That is not touched again once it is ready or has failed. */
void *build_run(void *argument);

/* ---- build_steps.c ---- */

/* Where a build has got to. */
struct workbench {
    struct build *build;
    thaw_sandbox *sandbox;
    json_t *variables; /* an object */
    char *user;
    char *workdir; /* NULL for the user's home */
};

void build_set_step(struct build *build, const char *step);
__attribute__((format(printf, 2, 3))) void build_log(struct build *build, const char *format, ...);

int32_t build_check_step(const json_t *step, thaw_error *error);
int32_t build_do_step(struct workbench *bench, const json_t *step, thaw_error *error);

/* Calls a function of build_steps.sh, as root. `words` are its name and its arguments. */
int32_t build_call(struct workbench *bench, const char *const *words, thaw_error *error);

/* Starts a command as a client's would be. The caller closes `process`. */
int32_t build_start_command(struct workbench *bench, const char *command, const char *user,
                            uint32_t flags, thaw_process **process, thaw_error *error);

/* Logs a command's output for up to `timeout_ms`, or until it ends. Fails unless that is with 0. */
int32_t build_follow(struct workbench *bench, thaw_process *process, int64_t timeout_ms,
                     thaw_error *error);

/* The directory of the next command, which the caller frees. */
int32_t build_find_workdir(struct workbench *bench, const char *user, char **path,
                           thaw_error *error);

/* ---- build_files.c ---- */

/* Where the archive of a step's files lies on the host. The caller frees `path`. */
int32_t build_archive_path(const char *files_hash, char **path, thaw_error *error);

#endif
