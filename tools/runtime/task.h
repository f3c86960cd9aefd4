/* One process of a container, as the keeper has it: thaw-container in the guest, and its streams.
 */
#ifndef TOOLS_RUNTIME_TASK_H
#define TOOLS_RUNTIME_TASK_H

#include <pthread.h>
#include <signal.h>

#include "tools/runtime/plan.h"

#define STREAM_COUNT 3
#define STATUS_KILLED (STATUS_SIGNALED + SIGKILL)

struct task {
    thaw_sandbox *sandbox;
    int streams[STREAM_COUNT]; /* on the host: stdin, stdout and stderr */
    bool has_terminal;

    thaw_process *process;
    uint32_t pid;
    int control;
    pthread_mutex_t control_lock;
};

/* Set the first three members. The process then waits for task_start. */
int32_t task_make(struct task *task, const struct buffer *steps, thaw_error *error);
int32_t task_start(struct task *task, thaw_error *error);
/* For one that has ended, and that no other thread gives orders any more. */
bool task_ran_out_of_memory(struct task *task);
void task_close(struct task *task);

/* Has the guest take more steps, and waits for its answer unless they signal. */
int32_t task_order(struct task *task, const struct buffer *steps, thaw_error *error);

/*
 * Relays its streams until it ends, and gives its exit status. `signals` reads as a signalfd does,
 * and its end kills the process.
 */
int32_t task_relay(struct task *task, int signals, int32_t *status, thaw_error *error);

/* Blocks all signals, and gives a signalfd for those that a stand-in passes on. */
int take_signals(void);

/* In terminal.c. The second sends a new terminal to the engine, and makes it this process's own. */
int32_t terminal_check(const json_t *process, const char *console_socket, thaw_error *error);
int32_t terminal_make(const json_t *process, const char *console_socket, thaw_error *error);

#endif
