/*
 * The keeper is the process that an engine takes for the container. It outlives `create`, owns the
 * sandbox, has the container's streams, passes its signals on, and exits with its status.
 */
#ifndef TOOLS_RUNTIME_KEEPER_H
#define TOOLS_RUNTIME_KEEPER_H

#include <stdnoreturn.h>

#include "tools/runtime/container.h"
#include "tools/runtime/task.h"

struct keeper {
    struct container container;
    struct plan plan;
    const char *console_socket;
    thaw_sandbox *sandbox; /* NULL for a pod's sandbox */
    struct task first;
    pthread_mutex_t status_lock;
    pthread_rwlock_t
        calls; /* each holds it for reading, so that the keeper can wait for them all */
    int listener;
};

/*
 * It reports on `link` when it has its namespaces, and again when the container is created. After
 * each report it waits for an outcome from `create`, and ends unless that is a success.
 */
noreturn void keeper_run(struct keeper *keeper, int link);

/* In serve.c. Answers the verbs, from threads of its own. */
int32_t serve_start(struct keeper *keeper, thaw_error *error);

/* In machine.c. `tree` is the folder to share. */
int32_t machine_start(struct keeper *keeper, const char *tree, thaw_error *error);

/* In ports.c. From now on, a TCP port listens in our network namespace while it does in the guest.
 */
int32_t ports_follow(struct keeper *keeper, thaw_error *error);

/* In thread.c. Nobody waits for it. */
int32_t start_detached(void *(*run)(void *), void *argument, thaw_error *error);

#endif
