#include "tools/common/text.h"
#include "tools/runtime/container.h"

static int32_t run(struct invocation *cli, thaw_error *error)
{
    struct container container;
    TRY(container_open(&container, runtime_of(cli), cli->operands.words[0], ANY_STATUS, error));
    print_json(container_state(&container));
    return THAW_OK;
}

const struct command state_verb = {
    .name = "state",
    .usage = "ID",
    .summary = "print a container's state as JSON",
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
