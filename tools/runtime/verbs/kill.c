#include <signal.h>

#include "tools/runtime/plan.h"
#include "tools/runtime/request.h"

#define OWN(member) struct kill_options, member
/* For the guest to write back what the container has mapped, and to send its last output. */
#define KILL_GRACE_MS 2000

struct kill_options {
    bool reaches_all;
};

static const struct flag options[] = {
    {"-a, --all", NULL, "signal every process of the container", AS_SWITCH(OWN(reaches_all))},
    {0},
};

static int32_t run(struct invocation *cli, thaw_error *error)
{
    struct container container;
    AUTO_BUFFER struct buffer steps = {0};
    bool reaches_all = ((struct kill_options *)cli->own)->reaches_all;
    uint32_t number;
    TRY(parse_signal(cli->operands.words[1] ?: "TERM", &number, error));
    TRY(container_open(&container, runtime_of(cli), cli->operands.words[0],
                       reaches_all ? ANY_STATUS : CREATING | ALIVE, error));
    if (container.status == STOPPED)
        return THAW_OK;
    ADD_STEP(&steps, reaches_all ? STEP_SIGNAL_ALL : STEP_SIGNAL, DIGITS(number));
    struct request request = {.type = REQUEST_SIGNAL};
    if (number == SIGKILL) {
        bool is_told = container.status == RUNNING &&
                       request_send(&container, request, &steps, deadline_after_ms(KILL_GRACE_MS),
                                    NULL, NULL) == THAW_OK;
        return container_end(&container, is_told ? KILL_GRACE_MS : 0, error);
    }
    if (is_pod_sandbox(container.config))
        return kill(container.keeper, (int)number) == 0
                   ? THAW_OK
                   : fail_errno(error, "container not running");
    return request_send(&container, request, &steps, DEADLINE_NEVER, NULL, error);
}

const struct command kill_verb = {
    .name = "kill",
    .usage = "[OPTIONS] ID [SIGNAL]",
    .summary = "send a container a signal (default TERM)",
    .options = {options},
    OWN_STATE(struct kill_options, 0),
    .min_operands = 1,
    .max_operands = 2,
    .run = run,
};
