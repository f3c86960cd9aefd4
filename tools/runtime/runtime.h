/* thaw-runtime: runc's command line, with each container in a sandbox. docs/runtime.md has more. */
#ifndef TOOLS_RUNTIME_RUNTIME_H
#define TOOLS_RUNTIME_RUNTIME_H

#include "base/buffer.h"
#include "base/files.h"
#include "tools/common/command.h"

#define PROGRAM "thaw-runtime"
#define OCI_VERSION "1.2.0"
#define SYSTEM_ROOT "/run/thaw-runtime"
#define SYSTEM_STORE "/var/lib/thaw"

/* The options before the verb. */
struct runtime {
    const char *root;  /* has a folder for each container */
    const char *store; /* NULL for the library's default */
    const char *log;
    const char *log_format;
    const char *rootless;
    bool has_systemd_cgroups;
    bool is_debugging;
    bool wants_version;
};

/* Every verb's invocation lies in one of these. */
struct verb_call {
    struct invocation cli;
    const struct runtime *runtime;
};

static inline const struct runtime *runtime_of(struct invocation *cli)
{
    return CONTAINER_OF(cli, struct verb_call, cli)->runtime;
}

/* One file of verbs/ has each. */
extern const struct command create_verb, start_verb, state_verb, kill_verb, delete_verb, exec_verb,
    pause_verb, resume_verb, ps_verb, update_verb, features_verb;

/* Gives the paths their defaults, and makes them absolute. */
void choose_places(struct runtime *runtime);

/* The store's folder for `name`, which is made. */
int32_t store_folder(const struct runtime *runtime, const char *name, path_t path,
                     thaw_error *error);

/* For a path that outlasts a change of directory. NULL stays NULL. */
const char *absolute_path(const char *path);

/* A line in the log, if there is one. An error goes to stderr too, which is else the container's.
 */
void log_error(const struct runtime *runtime, const thaw_error *error);
__attribute__((format(printf, 2, 3))) void log_warning(const struct runtime *runtime,
                                                       const char *format, ...);

#endif
