/* Moves a command into the lab on a host that cannot run Linux guests. */
#include <stdlib.h>
#include <string.h>

#include "tools/cli/cli.h"
#include "tools/common/host.h"
#include "tools/common/text.h"

#define LAB_DEFAULT_MEMORY (4ULL << 30)
#define LAB_SHARED_MEMORY (8ULL << 30)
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

/* It cannot know what later commands will need. */
static int32_t furnish_shared_lab(struct invocation *cli, uint64_t guest_memory, thaw_error *error)
{
    if (guest_memory + LAB_OWN_MEMORY > LAB_SHARED_MEMORY)
        return fail(error, THAW_E_LIMIT,
                    "a sandbox that is started in the lab has at most %s of memory; start and use "
                    "a larger one inside 'thaw lab --memory SIZE -- bash'",
                    size_text(LAB_SHARED_MEMORY - LAB_OWN_MEMORY).text);
    cli->lab.memory_bytes = LAB_SHARED_MEMORY;
    cli->lab.network = true;
    return THAW_OK;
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

/* Finds what rules the lab out, and the size of the guest's memory. */
static int32_t check_for_lab(struct invocation *cli, uint64_t *guest_memory, thaw_error *error)
{
    const char *stored = cli->vm == NAMED_SANDBOX ? cli->name : cli->machine.from;
    thaw_entry entry = {.size = sizeof entry};
    if (cli->machine.required_jail)
        return refuse_lab("--require-jail", error);
    /* Waiting is cheaper out here. The lab shares the store's locks, and takes this one itself. */
    if (stored && thaw_store_stat(cli->store, stored, &entry, NULL) == THAW_OK &&
        entry.kind != THAW_KIND_IMAGE && entry.run_state != THAW_RUN_STARTED) {
        if (cli->vm == NAMED_SANDBOX && entry.required_jail)
            return refuse_lab("the sandbox's --require-jail", error);
        TRY(wait_until_free(cli, stored, error));
        TRY(dry_run(cli, error));
    }
    *guest_memory = cli->machine.memory_bytes ?: entry.memory_bytes;
    return THAW_OK;
}

static void note_started(void *found, const thaw_entry *entry)
{
    *(bool *)found |= entry->run_state == THAW_RUN_STARTED;
}

static bool needs_a_holder(struct invocation *cli)
{
    bool found = cli->machine.from && is_started(cli, cli->machine.from);
    if (cli->vm != NO_VM)
        return found || (cli->vm == NAMED_SANDBOX && is_started(cli, cli->name));
    for (size_t i = 0; i < cli->operands.count; i++)
        found |= is_started(cli, cli->operands.words[i]);
    if (cli->command->visits_every_name && cli->operands.count == 0)
        thaw_store_list(cli->store, note_started, &found, NULL);
    return found;
}

/* The holder of a sandbox that is started has the VM, wherever that is. */
static bool needs_own_vm(struct invocation *cli)
{
    return cli->vm == NAMED_SANDBOX ? !is_started(cli, cli->name) : cli->vm != NO_VM;
}

int32_t move_to_lab(struct invocation *cli, char **argv, bool *has_moved, thaw_error *error)
{
    bool joins = has_shared_lab(cli) && needs_a_holder(cli);
    bool uses_labs = false;
    if (cli->vm != NO_VM || joins)
        TRY(choose_lab(&uses_labs, error));
    bool needs_vm = uses_labs && needs_own_vm(cli);
    *has_moved = needs_vm || (uses_labs && joins);
    if (!*has_moved)
        return THAW_OK;

    uint64_t guest_memory = 0;
    bool is_shared = joins || cli->command->leaves_a_holder;
    TRY(check_for_lab(cli, &guest_memory, error));
    if (is_shared) {
        TRY(furnish_shared_lab(cli, guest_memory, error));
    } else {
        make_room(cli, guest_memory);
        setenv(ALONE_IN_LAB_VARIABLE, "1", true);
    }
    argv[0] = realpath("/proc/self/exe", NULL);
    if (!argv[0])
        return fail_system(error, "cannot find this program's own file");
    if (needs_vm)
        notice(cli, "%s, so this runs in the lab: slower, and not a security boundary",
               reason_for_lab());
    return enter_kept_lab(cli, is_shared, argv, error);
}
