/* thaw start and stop. */
#include "tools/cli/holder.h"

#include <stdlib.h>

#include "tools/common/network.h"
#include "tools/common/text.h"

/* A list must not hang on one holder. */
#define INFO_TIMEOUT_MS 2000

struct holder_choices {
    uint64_t save_interval_ms;
    uint32_t stop_flags;
};
#define OWN(member) struct holder_choices, member

/* ---- What runs ---- */

static bool ask_holder(struct invocation *cli, const thaw_entry *entry, thaw_holder_info *info)
{
    *info = (thaw_holder_info){.size = sizeof *info};
    return entry->run_state == THAW_RUN_STARTED &&
           thaw_store_holder(cli->store, entry->name, INFO_TIMEOUT_MS, info, NULL) == THAW_OK;
}

static void print_holder(const thaw_holder_info *info)
{
    printf("  %s, up %s", info->asleep ? "asleep" : "running", duration_text(info->uptime_ms).text);
    if (!info->asleep)
        printf(", using %s", size_text(info->private_memory_bytes).text);
    for (size_t i = 0; i < info->port_count; i++)
        printf("%s %u:%u", i == 0 ? ", ports" : "", info->host_ports[i], info->guest_ports[i]);
}

void print_run_state(struct invocation *cli, const thaw_entry *entry)
{
    thaw_holder_info info;
    if (ask_holder(cli, entry, &info))
        print_holder(&info);
    else if (entry->run_state == THAW_RUN_STARTED)
        fputs("  running, but its holder does not answer here", stdout);
    else if (entry->in_use)
        fputs("  in use", stdout);
    else if (entry->run_state == THAW_RUN_LOST)
        fputs("  its holder died, so it is as last saved", stdout);
}

static void record_holder(const thaw_holder_info *info, json_t *record)
{
    json_t *ports = json_array();
    for (size_t i = 0; i < info->port_count; i++)
        json_array_append_new(ports, json_pack("{s:i, s:i}", "host", (int)info->host_ports[i],
                                               "guest", (int)info->guest_ports[i]));
    json_object_set_new(record, "ports", ports);
    json_object_set_new(record, "uptime_ms", json_integer((json_int_t)info->uptime_ms));
    json_object_set_new(record, "private_memory_bytes",
                        json_integer((json_int_t)info->private_memory_bytes));
    json_object_set_new(record, "holder_pid", json_integer(info->holder_pid));
}

void record_run_state(struct invocation *cli, const thaw_entry *entry, json_t *record)
{
    static const char *const names[] = {
        [THAW_RUN_STOPPED] = "stopped", [THAW_RUN_STARTED] = "running", [THAW_RUN_LOST] = "lost"};
    thaw_holder_info info;
    if (entry->kind != THAW_KIND_SANDBOX)
        return;
    if (ask_holder(cli, entry, &info))
        record_holder(&info, record);
    json_object_set_new(record, "state",
                        json_string(info.asleep ? "asleep" : names[entry->run_state]));
}

/* ---- thaw start ---- */

static int32_t set_save_interval(const struct given_option *given, thaw_error *error)
{
    TRY(set_duration(given, error));
    if (*(uint64_t *)given->target == 0)
        return fail_invalid(error, "the interval must be above 0");
    return THAW_OK;
}

static const struct flag start_options[] = {
    {"--save-every", "TIME", "save it this often, if it has changed (default 1m)",
     AS_CUSTOM(set_save_interval, OWN(save_interval_ms))},
    {0},
};

static int32_t check_start(struct invocation *cli, thaw_error *error)
{
    TRY(check_is_sandbox(cli, cli->name, error));
    if (cli->network.options.flags & THAW_NETWORK_OBSERVE && !cli->network.audit.path)
        return fail_invalid(error,
                            "a started sandbox needs --audit FILE to record what --observe sees");
    return THAW_OK;
}

/* A path such as /dev/stderr means another file to the holder. */
static int32_t resolve_log(struct invocation *cli, thaw_error *error)
{
    const char *given = cli->network.audit.path;
    if (given && !(cli->network.audit.path = realpath(given, NULL)))
        return fail_invalid(
            error,
            "a started sandbox outlasts this command, so its log must be a file, and %s is not",
            given);
    return THAW_OK;
}

static bool has_options(const struct invocation *cli)
{
    const struct holder_choices *own = cli->own;
    const thaw_sandbox_options *given = &cli->machine;
    return own->save_interval_ms || given->env || given->workdir || given->user ||
           given->max_output_bytes || given->disk_bytes_per_second || given->lifetime_ms ||
           given->idle_ms || given->cpu_percent || given->required_jail || given->clear_limits ||
           given->network || given->audit || given->mounts;
}

static int32_t start_holder(struct invocation *cli, thaw_error *error)
{
    const struct holder_choices *own = cli->own;
    TRY(wait_until_free(cli, cli->name, error));
    /* A start cut short by --wait would be of no use to anyone. */
    cli->machine.timeout_ms = 0;
    thaw_holder_options options = {.size = sizeof options,
                                   .save_interval_ms = own->save_interval_ms,
                                   .sandbox = &cli->machine};
    int32_t code = thaw_store_start(cli->store, cli->name, &options, error);
    if (code != THAW_E_EXISTS || !is_started(cli, cli->name))
        return code;
    if (has_options(cli))
        return fail(error, code, "'%s' is running already; stop it to start it with these options",
                    cli->name);
    notice(cli, "'%s' is running already", cli->name);
    return THAW_OK;
}

static int32_t start(struct invocation *cli, thaw_error *error)
{
    thaw_holder_info info = {.size = sizeof info};
    set_sandbox_defaults(cli);
    TRY(resolve_log(cli, error));
    TRY(start_holder(cli, error));
    TRY(thaw_store_holder(cli->store, cli->name, THAW_FOREVER, &info, error));
    for (size_t i = 0; i < info.port_count; i++)
        announce_port(cli, info.host_ports[i], info.guest_ports[i]);
    json_object_set_new(cli->result, "name", json_string(cli->name));
    record_holder(&info, cli->result);
    return THAW_OK;
}

const struct command start_entry = {
    .name = "start",
    .usage = "SANDBOX [OPTIONS]",
    .summary = "keep a sandbox running, for any number of commands at once",
    .help = "Resumes SANDBOX in a process of its own, until 'thaw stop'. Its background commands\n"
            "and published ports then stay alive, and commands, copies, snapshots and forks work\n"
            "on it side by side. After a crash it comes back as it was last saved. With --idle it\n"
            "sleeps on disk until a command or a connection to a published port wakes it.\n\n"
            "Examples:\n"
            "  thaw start box --publish 8000\n"
            "  thaw start box --idle 10m --save-every 5m",
    .options = {start_options, environment_options, user_option, limit_options, mount_option,
                network_options, wait_option, json_option},
    .min_operands = 1,
    .max_operands = 1,
    .leaves_a_holder = true,
    .vm = NAMED_SANDBOX,
    .check = check_start,
    OWN_STATE(struct holder_choices, 0),
    .run = start,
};

/* ---- thaw stop ---- */

static const struct flag stop_options[] = {
    {"--discard", NULL, "do not save, so that it stays as it was last saved",
     AS_BIT(OWN(stop_flags), THAW_STOP_DISCARD)},
    {"--timeout", "TIME", "fail if the save takes longer (default no limit)",
     AS_DURATION(SHARED(timeout_ms))},
    {0},
};

static int32_t stop(struct invocation *cli, thaw_error *error)
{
    const struct holder_choices *own = cli->own;
    const char **names = cli->operands.words;
    int64_t timeout_ms = cli->timeout_ms ? (int64_t)cli->timeout_ms : THAW_FOREVER;
    for (size_t i = 0; names[i]; i++)
        TRY(check_is_sandbox(cli, names[i], error));
    for (size_t i = 0; names[i]; i++) {
        if (!is_started(cli, names[i]))
            notice(cli, "'%s' is not started", names[i]);
        TRY(thaw_store_stop(cli->store, names[i], own->stop_flags, timeout_ms, error));
    }
    return THAW_OK;
}

const struct command stop_entry = {
    .name = "stop",
    .usage = "SANDBOX... [OPTIONS]",
    .summary = "save a started sandbox, and suspend it",
    .help = "Saves each SANDBOX with its memory and background commands, and ends its holder and\n"
            "the commands that are using it. If the save fails, it goes on running.\n\n"
            "Examples:\n"
            "  thaw stop box",
    .options = {stop_options},
    .min_operands = 1,
    .max_operands = UNLIMITED,
    OWN_STATE(struct holder_choices, 0),
    .run = stop,
};
