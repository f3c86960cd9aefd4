/* Moves a command into the lab on a host that cannot run Linux guests. */
#include <stdlib.h>
#include <string.h>

#include "tools/common/command.h"

#define LAB_DEFAULT_MEMORY (4ULL << 30)
#define LAB_OWN_MEMORY (1ULL << 30)

static bool is_set_to(const char *variable, const char *value)
{
    const char *found = getenv(variable);
    return strcmp(found ? found : "", value) == 0;
}

int32_t choose_lab(bool *wanted, thaw_error *error)
{
    bool never = is_set_to("THAW_LAB", "never"), always = is_set_to("THAW_LAB", "always");
    if (!never && !always && !is_set_to("THAW_LAB", ""))
        return cli_refuse(error, "THAW_LAB is '%s', but must be never, always or unset",
                          getenv("THAW_LAB"));
    *wanted = !never && !is_set_to("THAW_IN_LAB", "1");
    if (*wanted && !always) {
        thaw_host_info host = {.size = sizeof host};
        CLI_TRY(thaw_host_probe(&host, error));
        /* Hardware that this user may not open is for them to mend, and the library says how. */
        *wanted = host.kvm != THAW_KVM_HARDWARE;
    }
    return THAW_OK;
}

/* The lab saves one machine for each size of memory, so the sizes are kept few. */
static void make_room(uint64_t guest_memory)
{
    uint64_t memory = LAB_DEFAULT_MEMORY;
    while (memory < guest_memory + LAB_OWN_MEMORY)
        memory *= 2;
    if (memory > LAB_DEFAULT_MEMORY)
        cli.lab.memory_bytes = memory;
}

/*
 * Without hardware KVM, the library reads a stored machine and only then finds that it cannot run
 * it. That brings out damage, and options that do not fit the machine, with no lab.
 */
static int32_t rehearse(thaw_error *error)
{
    thaw_host_info host = {.size = sizeof host};
    CLI_TRY(thaw_host_probe(&host, error));
    if (host.kvm == THAW_KVM_HARDWARE)
        return THAW_OK;
    thaw_sandbox *sandbox = NULL;
    int32_t code = cli.vm == NAMED_SANDBOX
                       ? thaw_sandbox_open(cli.store, cli.name, &cli.machine, &sandbox, error)
                       : thaw_sandbox_create(cli.store, &cli.machine, &sandbox, error);
    thaw_sandbox_destroy(sandbox);
    return code == THAW_E_CORRUPT || code == THAW_E_INVALID ? code : THAW_OK;
}

static const char *reason_for_lab(void)
{
    return is_set_to("THAW_LAB", "always") ? "THAW_LAB is always" : "there is no hardware KVM";
}

static int32_t refuse_lab(const char *demand, thaw_error *error)
{
    return cli_fail(error, THAW_E_NO_KVM,
                    "%s, and %s rules out the lab, which is not a security boundary",
                    reason_for_lab(), demand);
}

int32_t rerun_in_lab(char **argv, thaw_error *error)
{
    const char *stored = cli.vm == NAMED_SANDBOX ? cli.name : cli.machine.from;
    thaw_entry entry = {.size = sizeof entry};
    if (cli.machine.required_jail)
        return refuse_lab("--require-jail", error);
    /* Waiting is cheaper out here. The lab shares the store's locks, and takes the turn itself. */
    if (stored && thaw_store_stat(cli.store, stored, &entry, NULL) == THAW_OK &&
        entry.kind != THAW_KIND_IMAGE) {
        if (cli.vm == NAMED_SANDBOX && entry.required_jail)
            return refuse_lab("the sandbox's --require-jail", error);
        CLI_TRY(wait_until_free(stored, error));
        CLI_TRY(rehearse(error));
    }
    make_room(cli.machine.memory_bytes ? cli.machine.memory_bytes : entry.memory_bytes);

    argv[0] = realpath("/proc/self/exe", NULL);
    if (!argv[0])
        return cli_fail_errno(error, "cannot find this program's own file");
    notice("%s, so this runs in the lab: slower, and not a security boundary", reason_for_lab());
    cli.status = lab_run(&cli.lab, argv);
    return THAW_OK;
}
