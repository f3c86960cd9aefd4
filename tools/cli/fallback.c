/* Moves a command into the lab on a host that cannot run Linux guests. */
#include <stdlib.h>
#include <string.h>

#include "tools/cli/cli.h"
#include "tools/common/host.h"

#define LAB_DEFAULT_MEMORY (4ULL << 30)
#define LAB_OWN_MEMORY (1ULL << 30)

/* The lab saves one machine for each size of memory, so the sizes are kept few. */
static void make_room(struct invocation *cli, uint64_t guest_memory)
{
    uint64_t memory = LAB_DEFAULT_MEMORY;
    while (memory < guest_memory + LAB_OWN_MEMORY)
        memory *= 2;
    if (memory > LAB_DEFAULT_MEMORY)
        cli->lab.memory_bytes = memory;
}

/*
 * Without hardware KVM, the library reads a stored machine and only then finds that it cannot run
 * it. That brings out damage, and options that do not fit the machine, with no lab.
 */
static int32_t dry_run(struct invocation *cli, thaw_error *error)
{
    thaw_host_info host = {.size = sizeof host};
    TRY(thaw_host_probe(&host, error));
    if (host.kvm == THAW_KVM_HARDWARE)
        return THAW_OK;
    thaw_sandbox *sandbox = NULL;
    int32_t code = cli->vm == NAMED_SANDBOX
                       ? thaw_sandbox_open(cli->store, cli->name, &cli->machine, &sandbox, error)
                       : thaw_sandbox_create(cli->store, &cli->machine, &sandbox, error);
    thaw_sandbox_destroy(sandbox);
    return code == THAW_E_CORRUPT || code == THAW_E_INVALID ? code : THAW_OK;
}

static const char *reason_for_lab(void)
{
    return is_set_to("THAW_LAB", "always") ? "THAW_LAB is always" : "there is no hardware KVM";
}

static int32_t refuse_lab(const char *demand, thaw_error *error)
{
    return fail(error, THAW_E_NO_KVM,
                "%s, and %s rules out the lab, which is not a security boundary", reason_for_lab(),
                demand);
}

int32_t rerun_in_lab(struct invocation *cli, char **argv, thaw_error *error)
{
    const char *stored = cli->vm == NAMED_SANDBOX ? cli->name : cli->machine.from;
    thaw_entry entry = {.size = sizeof entry};
    if (cli->machine.required_jail)
        return refuse_lab("--require-jail", error);
    /* Waiting is cheaper out here. The lab shares the store's locks, and takes this one itself. */
    if (stored && thaw_store_stat(cli->store, stored, &entry, NULL) == THAW_OK &&
        entry.kind != THAW_KIND_IMAGE) {
        if (cli->vm == NAMED_SANDBOX && entry.required_jail)
            return refuse_lab("the sandbox's --require-jail", error);
        TRY(wait_until_free(cli, stored, error));
        TRY(dry_run(cli, error));
    }
    make_room(cli, cli->machine.memory_bytes ? cli->machine.memory_bytes : entry.memory_bytes);

    argv[0] = realpath("/proc/self/exe", NULL);
    if (!argv[0])
        return fail_system(error, "cannot find this program's own file");
    notice(cli, "%s, so this runs in the lab: slower, and not a security boundary",
           reason_for_lab());
    return enter_lab(cli, argv, error);
}
