/* thaw reboot. */
#include "tools/common/command.h"

static const struct flag start_timeout_option[] = {
    {"--timeout", "TIME", "fail if the boot takes longer (default 10m)",
     AS_DURATION(SHARED(machine.timeout_ms))},
    {0},
};

static int32_t check_reboot(struct invocation *cli, thaw_error *error)
{
    thaw_entry entry = {.size = sizeof entry};
    TRY(thaw_store_stat(cli->store, cli->name, &entry, error));
    if (entry.kind == THAW_KIND_IMAGE)
        return fail_invalid(error, "'%s' is an image; only a sandbox or a snapshot can be rebooted",
                            cli->name);
    cli->machine.flags |= THAW_SANDBOX_COLD;
    cli->machine.max_output_bytes = cli->max_output_bytes;
    if (entry.kind == THAW_KIND_SNAPSHOT) {
        /* So that the checks before a move to the lab try a boot from it. */
        cli->vm = NEW_SANDBOX;
        cli->machine.from = cli->name;
        cli->name = NULL;
    }
    return THAW_OK;
}

static int32_t reboot_name(struct invocation *cli, thaw_error *error)
{
    if (cli->vm == NAMED_SANDBOX)
        return open_sandbox(cli, error);
    cli->machine.from = NULL;
    return thaw_store_reboot(cli->store, cli->operands.words[0], &cli->machine, error);
}

const struct command reboot_entry = {
    .name = "reboot",
    .usage = "NAME [OPTIONS]",
    .summary = "boot a sandbox or a snapshot from its disk, with new memory",
    .help =
        "Boots NAME from its disk, and stores the result under the same name. Its files, "
        "settings,\n"
        "labels and network rules stay; its processes and Python variables are lost. Use it when\n"
        "its memory cannot be restored, as after a change of CPU. If the boot fails, nothing\n"
        "changes. A kernel of your own is not stored, so give it again.\n\n"
        "Examples:\n"
        "  thaw reboot box",
    .options = {kernel_options, start_timeout_option, limit_options, network_options, wait_option},
    .min_operands = 1,
    .max_operands = 1,
    .vm = NAMED_SANDBOX,
    .check = check_reboot,
    .run = reboot_name,
};
