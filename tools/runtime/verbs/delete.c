#include "tools/runtime/container.h"

#define OWN(member) struct delete_options, member

struct delete_options {
    bool is_forced;
};

static const struct flag options[] = {
    {"-f, --force", NULL, "kill it if it runs, and succeed if there is none",
     AS_SWITCH(OWN(is_forced))},
    {0},
};

static int32_t run(struct invocation *cli, thaw_error *error)
{
    struct container container;
    bool is_forced = ((struct delete_options *)cli->own)->is_forced;
    int32_t status = container_open(&container, runtime_of(cli), cli->operands.words[0],
                                    is_forced ? ANY_STATUS : CREATED | STOPPED, error);
    if (status == THAW_E_NOT_FOUND && is_forced)
        return THAW_OK;
    return status ?: container_remove(&container, error);
}

const struct command delete_verb = {
    .name = "delete",
    .usage = "[OPTIONS] ID",
    .summary = "remove a container and all that it has left",
    .options = {options},
    OWN_STATE(struct delete_options, 0),
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
