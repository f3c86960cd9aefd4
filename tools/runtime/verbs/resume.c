#include "tools/runtime/request.h"

static int32_t run(struct invocation *cli, thaw_error *error)
{
    struct container container;
    return request_plain(cli, PAUSED, REQUEST_RESUME, &container, error);
}

const struct command resume_verb = {
    .name = "resume",
    .usage = "ID",
    .summary = "let a paused container go on",
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
