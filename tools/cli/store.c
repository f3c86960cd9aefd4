/* The commands that change stored state, and need no VM for it. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tools/common/command.h"

struct store_switches {
    bool force;
    bool disk_only;
};
#define OWN(member) struct store_switches, member

/* The first operand, after saying so if the command has to wait for it. */
static const char *subject(struct invocation *cli)
{
    announce_wait(cli, cli->operands.words[0]);
    return cli->operands.words[0];
}

static int32_t snapshot(struct invocation *cli, thaw_error *error)
{
    return thaw_store_snapshot(cli->store, subject(cli), cli->operands.words[1], cli->wait_ms,
                               error);
}

const struct command snapshot_entry = {
    .name = "snapshot",
    .usage = "SANDBOX NAME [OPTIONS]",
    .summary = "keep a sandbox's present state under a name",
    .help =
        "Stores the memory, processes and files of SANDBOX, for --from and for 'thaw reset'.\n\n"
        "Examples:\n"
        "  thaw snapshot box prepared\n"
        "  thaw run --from prepared -- python3 job.py",
    .options = {wait_option},
    .min_operands = 2,
    .max_operands = 2,
    .run = snapshot,
};

static bool is_repeated(struct invocation *cli, size_t operand)
{
    for (size_t i = 0; i < operand; i++) {
        if (strcmp(cli->operands.words[i], cli->operands.words[operand]) == 0)
            return true;
    }
    return false;
}

static int32_t fork_sandbox(struct invocation *cli, thaw_error *error)
{
    const char **names = cli->operands.words;
    for (size_t i = 1; names[i]; i++) {
        TRY(check_name_is_free(cli, names[i], error));
        if (is_repeated(cli, i))
            return fail_invalid(error, "the name '%s' is given twice", names[i]);
    }
    for (size_t i = 1; names[i]; i++) {
        /* From the first copy, so that all are alike even if the original moves on. */
        const char *source = i == 1 ? subject(cli) : names[1];
        int32_t code = thaw_store_fork(cli->store, source, names[i], cli->wait_ms, error);
        while (code != THAW_OK && --i > 0)
            thaw_store_remove(cli->store, names[i], 0, NULL);
        TRY(code);
    }
    return THAW_OK;
}

const struct command fork_entry = {
    .name = "fork",
    .usage = "SANDBOX NEW... [OPTIONS]",
    .summary = "make independent copies of a sandbox",
    .help = "Makes named copies of SANDBOX, which share with it what neither changes.\n\n"
            "Examples:\n"
            "  thaw fork box attempt-1 attempt-2",
    .options = {wait_option},
    .min_operands = 2,
    .max_operands = UNLIMITED,
    .run = fork_sandbox,
};

static int32_t reset(struct invocation *cli, thaw_error *error)
{
    return thaw_store_reset(cli->store, subject(cli), cli->operands.words[1], cli->wait_ms, error);
}

const struct command reset_entry = {
    .name = "reset",
    .usage = "SANDBOX [NAME] [OPTIONS]",
    .summary = "roll a sandbox back",
    .help = "Rolls memory and disk back to the snapshot NAME, or to when SANDBOX was made.\n\n"
            "Examples:\n"
            "  thaw reset box prepared\n"
            "  thaw reset box",
    .options = {wait_option},
    .min_operands = 1,
    .max_operands = 2,
    .run = reset,
};

static char *export_draft;

static void remove_draft_and_end(int signal)
{
    unlink(export_draft);
    raise(signal);
}

/* thaw_store_export says when its draft has a name, and which. */
static void remove_draft_on_signals(const char *path)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    struct sigaction action = {.sa_handler = remove_draft_and_end, .sa_flags = SA_RESETHAND};
    export_draft = formatted("%s.%d.part", path, gettid());
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction inherited;
        if (sigaction(signals[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaction(signals[i], &action, NULL);
    }
}

static int32_t export_file(struct invocation *cli, thaw_error *error)
{
    struct store_switches *own = cli->own;
    const char *name = subject(cli), *path = cli->operands.words[1];
    remove_draft_on_signals(path);
    if (own->disk_only)
        return thaw_store_export_disks(cli->store, name, path, cli->wait_ms, error);
    int32_t code = thaw_store_export(cli->store, name, path, cli->wait_ms, error);
    if (code != THAW_E_CORRUPT)
        return code;
    thaw_error of_disks;
    int32_t retried = thaw_store_export_disks(cli->store, name, path, cli->wait_ms, &of_disks);
    if (retried == THAW_OK)
        notice(cli, "the memory of '%s' is damaged, so %s holds only its disk", name, path);
    else if (retried != THAW_E_INVALID) /* with no disk, the first error says more */
        *error = of_disks;
    return retried == THAW_OK ? THAW_OK : error->code;
}

static const struct flag disk_only_option[] = {
    {"--disk-only", NULL, "leave the memory out, so that the file suits any CPU",
     AS_SWITCH(OWN(disk_only))},
    {0},
};

const struct command export_entry = {
    .name = "export",
    .usage = "NAME FILE [OPTIONS]",
    .summary = "write a snapshot or a sandbox to one file",
    .help = "Writes one compressed, checksummed file that 'thaw import' reads on another host.\n"
            "Memory that is damaged is left out. A file without memory is imported as an image.\n\n"
            "Examples:\n"
            "  thaw export prepared prepared.thaw",
    .options = {disk_only_option, wait_option},
    .min_operands = 2,
    .max_operands = 2,
    OWN_STATE(struct store_switches, 0),
    .run = export_file,
};

static int32_t forgive(struct invocation *cli, int32_t code)
{
    struct store_switches *own = cli->own;
    return own->force && code == THAW_E_NOT_FOUND ? THAW_OK : code;
}

static int32_t remove_names(struct invocation *cli, thaw_error *error)
{
    const struct store_switches *own = cli->own;
    const char **names = cli->operands.words;
    thaw_entry entry = {.size = sizeof entry};
    for (size_t i = 0; names[i]; i++) {
        TRY(forgive(cli, thaw_store_stat(cli->store, names[i], &entry, error)));
        if (!own->force && entry.run_state == THAW_RUN_STARTED)
            return fail(error, THAW_E_UNSUPPORTED,
                        "the sandbox '%s' is running; run 'thaw stop %s' first, or add --force",
                        names[i], names[i]);
    }
    for (size_t i = 0; names[i]; i++) {
        if (is_repeated(cli, i))
            continue;
        if (own->force && is_started(cli, names[i]))
            TRY(thaw_store_stop(cli->store, names[i], THAW_STOP_DISCARD, THAW_FOREVER, error));
        announce_wait(cli, names[i]);
        TRY(forgive(cli, thaw_store_remove(cli->store, names[i], cli->wait_ms, error)));
    }
    return THAW_OK;
}

static const struct flag force_option[] = {
    {"-f, --force", NULL, "stop those that run, and pass over those that do not exist",
     AS_SWITCH(OWN(force))},
    {0},
};

const struct command rm_entry = {
    .name = "rm",
    .usage = "NAME... [OPTIONS]",
    .summary = "remove images, snapshots or sandboxes",
    .help =
        "Removes each NAME, or none if one is missing. Whatever was made from them is unharmed.\n\n"
        "Examples:\n"
        "  thaw rm attempt-1 attempt-2",
    .options = {force_option, wait_option},
    .min_operands = 1,
    .max_operands = UNLIMITED,
    OWN_STATE(struct store_switches, 0),
    .run = remove_names,
};
