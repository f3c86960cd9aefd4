/* The steps of wire/container.h. Each returns false after saying why with step_failed. */
#ifndef GUEST_INIT_CONTAINER_STEPS_H
#define GUEST_INIT_CONTAINER_STEPS_H

#include <stdnoreturn.h>

#include "wire/container.h"

typedef bool step(const char *const *arguments);

/* In failure.c. Notes the text, with errno's after it unless that is 0. Always false. */
__attribute__((format(printf, 1, 2))) bool step_failed(const char *format, ...);
const char *step_failure(void);

static inline uint64_t step_number(const char *text)
{
    return strtoull(text, NULL, DECIMAL);
}

/* Takes each step in turn, up to the first that fails. The steps may keep their arguments. */
typedef bool step_taker(const struct buffer *message);
step_taker steps_take;

/* In machine.c: what the whole guest shares, since it holds this container alone. */
step set_sysctl, set_host_name, set_domain_name, route_to_host;

/* In supervisor.c. */
step set_limit, create_container, join_container, start_process, signal_process, signal_all;

/* In pod_init.c. Once it has started, this process's children are in its pid namespace. */
step want_pod_init;
bool pod_init_is_wanted(void);
bool pod_init_start(void);
void pod_init_end(void);

/* In filesystem.c. They run between the first of these two and pivot_to_root. */
bool filesystem_begin(void);
step mount_new, mount_with_copy, mount_bind, make_link, bind_console, make_directory,
    make_ca_bundle, mask_path, make_read_only, pivot_to_root;

/* In copy.c. Both directories are open. */
bool copy_content(int from, int to);
bool copy_bytes(int from, int to);

/* In process.c. */
step set_oom_score, set_rlimit, set_umask, enter_directory, add_argument, add_variable,
    inherit_variable, add_group, add_seccomp_instruction, forbid_new_privileges, become_user;
bool process_find_program(void);
noreturn void process_execute(void);

/* In ports.c. Starts the process behind CONTAINER_PORTS_PORT. */
bool ports_start(void);

/* In supervisor.c. Serves the host on `control` until the process has ended. */
noreturn void supervise(int control, step_taker *taker);

#endif
