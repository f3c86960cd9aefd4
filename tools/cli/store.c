/* The commands that work on stored state, and so need no VM. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tools/common/command.h"
#include "tools/common/text.h"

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

static int32_t import_file(struct invocation *cli, thaw_error *error)
{
    const char *path = cli->operands.words[0];
    if (access(path, R_OK) != 0)
        return fail_system(error, "cannot read %s", path);
    return thaw_store_import(cli->store, path, cli->operands.words[1], error);
}

const struct command import_entry = {
    .name = "import",
    .usage = "FILE NAME",
    .summary = "read an exported file",
    .help = "Checks a file that 'thaw export' wrote, and stores it under NAME.\n\n"
            "Examples:\n"
            "  thaw import prepared.thaw prepared",
    .min_operands = 2,
    .max_operands = 2,
    .run = import_file,
};

static const char *kind_name(uint32_t kind)
{
    static const char *const names[] = {"unknown", "image", "snapshot", "sandbox"};
    return names[kind <= THAW_KIND_SANDBOX ? kind : 0];
}

static const struct {
    const char *name;
    const char *remark;
} damages[] = {
    [THAW_DAMAGE_NONE] = {"none", ""},
    [THAW_DAMAGE_HOST] = {"host", "  damaged: this host cannot restore it; see 'thaw reboot'"},
    [THAW_DAMAGE_MEMORY] = {"memory", "  damaged memory; see 'thaw reboot'"},
    [THAW_DAMAGE_DISK] = {"disk", "  damaged disk"},
    [THAW_DAMAGE_STATE] = {"state", "damaged"},
};

static void measure_name(void *width, const thaw_entry *entry)
{
    if ((int)strlen(entry->name) > *(int *)width)
        *(int *)width = (int)strlen(entry->name);
}

static void print_entry(void *width, const thaw_entry *entry)
{
    printf("%-*s  %-8s  ", *(int *)width, entry->name, kind_name(entry->kind));
    if (entry->damage == THAW_DAMAGE_STATE) {
        puts(damages[entry->damage].remark);
        return;
    }
    if (entry->cpus)
        printf("%4u  %6s", entry->cpus, size_text(entry->memory_bytes).text);
    else
        printf("%4s  %6s", "-", "-");
    printf("  %6s  %6s  %s%s%s\n", size_text(entry->disk_bytes).text,
           size_text(entry->stored_bytes).text,
           entry->saved_at ? date_text(entry->saved_at).text : "-", entry->in_use ? "  in use" : "",
           damages[entry->damage].remark);
}

static void record_entry(void *list, const thaw_entry *entry)
{
    json_array_append_new(
        list, json_pack("{s:s, s:s, s:b, s:b, s:s, s:I, s:I, s:I, s:I, s:I}", "name", entry->name,
                        "kind", kind_name(entry->kind), "in_use", entry->in_use, "damaged",
                        entry->damaged, "damage", damages[entry->damage].name, "cpus",
                        (json_int_t)entry->cpus, "memory_bytes", (json_int_t)entry->memory_bytes,
                        "disk_bytes", (json_int_t)entry->disk_bytes, "stored_bytes",
                        (json_int_t)entry->stored_bytes, "saved_at", (json_int_t)entry->saved_at));
}

static int32_t list_names(struct invocation *cli, thaw_error *error)
{
    if (cli->json)
        return thaw_store_list(cli->store, record_entry, result_as_list(cli), error);
    int width = (int)strlen("NAME");
    TRY(thaw_store_list(cli->store, measure_name, &width, error));
    printf("%-*s  KIND      CPUS  MEMORY    DISK  STORED  SAVED\n", width, "NAME");
    return thaw_store_list(cli->store, print_entry, &width, error);
}

const struct command ls_entry = {
    .name = "ls",
    .usage = "[OPTIONS]",
    .summary = "list images, snapshots and sandboxes",
    .help = "Lists every stored name. STORED counts the layers that it shares with others too.\n\n"
            "Examples:\n"
            "  thaw ls --json",
    .options = {json_option},
    .run = list_names,
};

static void print_verification(void *unused, const thaw_verification *found)
{
    (void)unused;
    printf("%s: ", found->name);
    if (found->damage != THAW_DAMAGE_NONE)
        puts(found->problem);
    else if (found->unchecked_layers == 0)
        printf("ok, %s checked\n", size_text(found->checked_bytes).text);
    else
        printf("%s checked; %u older layer%s no checksums\n", size_text(found->checked_bytes).text,
               found->unchecked_layers, found->unchecked_layers == 1 ? " has" : "s have");
    fflush(stdout);
}

static void record_verification(void *list, const thaw_verification *found)
{
    json_array_append_new(list, json_pack("{s:s, s:s, s:o, s:I, s:I}", "name", found->name,
                                          "damage", damages[found->damage].name, "problem",
                                          json_from_text(found->problem), "checked_bytes",
                                          (json_int_t)found->checked_bytes, "unchecked_layers",
                                          (json_int_t)found->unchecked_layers));
}

static void announce_wait_for(void *context, const thaw_entry *entry)
{
    struct invocation *cli = context;
    announce_wait(cli, entry->name);
}

static int32_t verify(struct invocation *cli, thaw_error *error)
{
    const char **names = cli->operands.words;
    thaw_entry entry = {.size = sizeof entry};
    if (!names)
        TRY(thaw_store_list(cli->store, announce_wait_for, cli, error));
    for (size_t i = 0; names && names[i]; i++) {
        TRY(thaw_store_stat(cli->store, names[i], &entry, error));
        announce_wait(cli, names[i]);
    }
    int32_t code =
        thaw_store_verify(cli->store, names, cli->json ? record_verification : print_verification,
                          cli->json ? result_as_list(cli) : NULL, cli->wait_ms, error);
    if (code != THAW_E_CORRUPT)
        return code;
    cli->status = STATUS_FAILED;
    return THAW_OK;
}

const struct command verify_entry = {
    .name = "verify",
    .usage = "[NAME...] [OPTIONS]",
    .summary = "check stored memory and disks against their checksums",
    .help = "Reads all that each NAME holds, or the whole store, and prints a line for each name.\n"
            "The status is 1 if any is damaged. From then on 'thaw ls' shows that, and damaged\n"
            "memory is no longer restored.\n\n"
            "Examples:\n"
            "  thaw verify\n"
            "  thaw verify box prepared --json",
    .options = {wait_option, json_option},
    .max_operands = UNLIMITED,
    .run = verify,
};

static int32_t show_label(struct invocation *cli, thaw_error *error)
{
    char *text;
    TRY(thaw_store_label(cli->store, cli->operands.words[0], cli->operands.words[1], &text, error));
    puts(text);
    thaw_free(text);
    return THAW_OK;
}

const struct command label_entry = {
    .name = "label",
    .usage = "NAME KEY",
    .summary = "print a note that --label stored",
    .help = "Prints the text that was stored under KEY.\n\n"
            "Examples:\n"
            "  thaw create job --label owner=nightly && thaw label job owner",
    .min_operands = 2,
    .max_operands = 2,
    .run = show_label,
};

static int32_t forgive(struct invocation *cli, int32_t code)
{
    struct store_switches *own = cli->own;
    return own->force && code == THAW_E_NOT_FOUND ? THAW_OK : code;
}

static int32_t remove_names(struct invocation *cli, thaw_error *error)
{
    const char **names = cli->operands.words;
    thaw_entry entry = {.size = sizeof entry};
    for (size_t i = 0; names[i]; i++)
        TRY(forgive(cli, thaw_store_stat(cli->store, names[i], &entry, error)));
    for (size_t i = 0; names[i]; i++) {
        if (is_repeated(cli, i))
            continue;
        announce_wait(cli, names[i]);
        TRY(forgive(cli, thaw_store_remove(cli->store, names[i], cli->wait_ms, error)));
    }
    return THAW_OK;
}

static const struct flag force_option[] = {
    {"-f, --force", NULL, "pass over names that do not exist", AS_SWITCH(OWN(force))},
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
