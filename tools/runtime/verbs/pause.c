#include "tools/runtime/request.h"

static int32_t run(struct invocation *cli, thaw_error *error)
{
    struct container container;
    return request_plain(cli, RUNNING, REQUEST_PAUSE, &container, error);
}

const struct command pause_verb = {
    .name = "pause",
    .usage = "ID",
    .summary = "stop a container's vCPUs",
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
