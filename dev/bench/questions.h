/* What a Linux guest is asked. The peers' helper links this too, so all get the same client. */
#ifndef DEV_BENCH_QUESTIONS_H
#define DEV_BENCH_QUESTIONS_H

#include <stdbool.h>

#include "thaw.h"

/* A watchdog against hangs. */
#define PATIENCE_MS 300000

/* Of an agent's loop. */
#define TURNS 10

/* The harness's own network. One port sends a transfer; the other takes one, and says its size. */
#define TAP_NAME "bench0"
#define SERVER_ADDRESS "192.0.2.1"
#define GUEST_ADDRESS "192.0.2.2"
#define SOURCE_PORT 7001
#define SINK_PORT 7002

struct workload {
    /* A command or a cell, and the right answer. */
    const char *const *argv;
    const char *cell;
    const char *answer;
    const char *first_cell;  /* runs before the snapshot that it starts from, or NULL */
    const char *const *warm; /* like work, for an image to name */

    /* Or a transfer: bash moves $0 bytes, and reports them as dd does. */
    const char *script;
    const char *setup;
    bool reads_input;
    bool prints_data; /* in place of the report */
    bool needs_network;
};

enum {
    ASK_TRUE,
    ASK_PYTHON,
    ASK_NUMPY,
    ASK_DICTS,
    ASK_FILL,
    ASK_PANDAS,
    ASK_PYTEST,
    ASK_PIP,
    ASK_GIT,
    ASK_TURNS,
    VSOCK_IN,
    VSOCK_OUT,
    DISK_WRITE,
    DISK_READ,
    NETWORK_IN,
    NETWORK_OUT,
    PROJECT_FOLDER,
    WORKLOAD_COUNT
};

extern const struct workload workloads[WORKLOAD_COUNT];

/* Each fails unless the answer is right. */
int32_t ask_linux(const struct workload *workload, thaw_sandbox *sandbox, thaw_error *error);
int32_t ask_first_cell(const struct workload *workload, thaw_sandbox *sandbox, thaw_error *error);
int32_t ask_turn(thaw_sandbox *sandbox, int earlier_turns, thaw_error *error);
int32_t time_transfer(const struct workload *workload, thaw_sandbox *sandbox, uint64_t bytes,
                      double *ms, thaw_error *error);
int32_t check_answer(const char *found, const char *expected, thaw_error *error);

#endif
