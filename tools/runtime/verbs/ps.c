#include "tools/runtime/container.h"

#define OWN(member) struct ps_options, member

struct ps_options {
    const char *format;
};

static const struct flag options[] = {
    {"-f, --format", "table|json", "of the list", AS_EITHER(OWN(format), "table", "json")},
    {0},
};

/* Engines look these pids up on the host, where the keeper stands for all of the container. */
static int32_t run(struct invocation *cli, thaw_error *error)
{
    struct container container;
    bool is_json = strcmp(((struct ps_options *)cli->own)->format, "json") == 0;
    TRY(container_open(&container, runtime_of(cli), cli->operands.words[0], ANY_STATUS, error));
    if (container.keeper)
        printf(is_json ? "[%d]\n" : "PID\n%d\n", container.keeper);
    else
        puts(is_json ? "[]" : "PID");
    return THAW_OK;
}

const struct command ps_verb = {
    .name = "ps",
    .usage = "[OPTIONS] ID",
    .summary = "list a container's processes on the host",
    .options = {options},
    OWN_STATE(struct ps_options, .format = "table"),
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
