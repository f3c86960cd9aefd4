/* thaw rename. */
#include "tools/common/command.h"

static int32_t change_name(struct invocation *cli, thaw_error *error)
{
    const char *const *names = cli->operands.words;
    announce_wait(cli, names[0]);
    return thaw_store_rename(cli->store, names[0], names[1], cli->wait_ms, error);
}

const struct command rename_entry = {
    .name = "rename",
    .usage = "NAME NEW [OPTIONS]",
    .summary = "give an image, a snapshot or a sandbox another name",
    .help = "Renames NAME, and keeps all else. A started sandbox must be stopped first.\n\n"
            "Examples:\n"
            "  thaw rename attempt-2 box",
    .options = {wait_option},
    .min_operands = 2,
    .max_operands = 2,
    .run = change_name,
};
