#include "tools/runtime/request.h"

static int32_t run(struct invocation *cli, thaw_error *error)
{
    struct container container;
    thaw_error cause;
    TRY(request_plain(cli, CREATED, REQUEST_START, &container, error));
    container.status = RUNNING;
    if (hooks_run(&container, "poststart", &cause) != THAW_OK)
        log_warning(container.runtime, "%s", cause.message);
    return THAW_OK;
}

const struct command start_verb = {
    .name = "start",
    .usage = "ID",
    .summary = "run a created container's program",
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
