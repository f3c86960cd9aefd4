/* The life of the one sandbox that a command works in. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/common/command.h"
#include "tools/common/network.h"
#include "tools/common/signals.h"
#include "tools/common/text.h"

#define DEFAULT_IMAGE "python"
#define START_TIMEOUT_MS (10 * 60 * 1000)
#define LEAST_OPEN_TIMEOUT_MS 1000
#define OPEN_TIMEOUT_GROWTH 8
/* For a guest that may be stuck to show that it is not. */
#define SIGN_OF_LIFE_TIMEOUT_MS 10000
/* For so long a save goes on whatever signals come, since the user's work depends on it. */
#define PROTECTED_SAVE_MS 30000
#define STOP_TIMEOUT_MS 30000
/* Still more than the five seconds after which the guest kills a stubborn interpreter. */
#define HURRIED_STOP_TIMEOUT_MS 8000
#define STOP_SLICE_MS 250

const char *const jail_layer_names[] = {
    "seccomp", "unprivileged", "resource_limits", "namespaces", "landlock", NULL,
};

int32_t check_name_is_free(struct invocation *cli, const char *name, thaw_error *error)
{
    thaw_entry entry = {.size = sizeof entry};
    int32_t code = thaw_store_stat(cli->store, name, &entry, error);
    if (code == THAW_OK || strcmp(name, DEFAULT_IMAGE) == 0)
        return fail(error, THAW_E_EXISTS, "the name '%s' is taken", name);
    return code == THAW_E_NOT_FOUND ? THAW_OK : code;
}

int32_t check_is_sandbox(struct invocation *cli, const char *name, thaw_error *error)
{
    thaw_entry entry = {.size = sizeof entry};
    TRY(thaw_store_stat(cli->store, name, &entry, error));
    if (entry.kind != THAW_KIND_SANDBOX && !entry.damaged)
        return fail_invalid(error, "'%s' is %s, not a sandbox; try 'thaw create NEW --from %s'",
                            name, entry.kind == THAW_KIND_IMAGE ? "an image" : "a snapshot", name);
    return THAW_OK;
}

int32_t check_sandbox(struct invocation *cli, thaw_error *error)
{
    const char *from = cli->machine.from;
    thaw_entry entry = {.size = sizeof entry};
    TRY(check_network(cli, error));
    if (cli->vm == NAMED_SANDBOX)
        return check_is_sandbox(cli, cli->name, error);
    if (from && strcmp(from, DEFAULT_IMAGE) != 0)
        return thaw_store_stat(cli->store, from, &entry, error);
    return THAW_OK;
}

bool is_started(struct invocation *cli, const char *name)
{
    thaw_entry entry = {.size = sizeof entry};
    return thaw_store_stat(cli->store, name, &entry, NULL) == THAW_OK &&
           entry.run_state == THAW_RUN_STARTED;
}

/* By one command, so that others have to wait. */
static bool is_in_use(struct invocation *cli, const char *name)
{
    thaw_entry entry = {.size = sizeof entry};
    return thaw_store_stat(cli->store, name, &entry, NULL) == THAW_OK && entry.in_use &&
           entry.run_state != THAW_RUN_STARTED;
}

void announce_wait(struct invocation *cli, const char *name)
{
    if (cli->wait_ms && is_in_use(cli, name))
        notice(cli,
               "waiting for '%s', which another command is using; after 'thaw start %s', "
               "commands run side by side",
               name, name);
}

/* All waits of one command share --wait, which counts from the first. */
static int64_t wait_left_ms(struct invocation *cli)
{
    if (cli->wait_ms == THAW_FOREVER)
        return THAW_FOREVER;
    if (cli->first_wait_ms == 0)
        cli->first_wait_ms = clock_now_ms();
    return MAX(cli->wait_ms - (int64_t)(clock_now_ms() - cli->first_wait_ms), 0);
}

int32_t wait_until_free(struct invocation *cli, const char *name, thaw_error *error)
{
    int32_t lock = -1;
    announce_wait(cli, name);
    int32_t code = thaw_store_lock(cli->store, name, wait_left_ms(cli), &lock, error);
    if (code == THAW_E_UNSUPPORTED)
        return THAW_OK; /* it is started */
    TRY(code);
    if (lock >= 0)
        close(lock);
    /* Another command may take it first, and then the open that follows has to wait too. */
    if (cli->wait_ms != THAW_FOREVER)
        cli->machine.timeout_ms =
            MIN(MAX(wait_left_ms(cli), LEAST_OPEN_TIMEOUT_MS), START_TIMEOUT_MS);
    return THAW_OK;
}

void set_sandbox_defaults(struct invocation *cli)
{
    cli->machine.env = cli->env.words;
    cli->machine.workdir = cli->workdir;
    cli->machine.user = cli->user;
    cli->machine.max_output_bytes = cli->max_output_bytes;
}

static int32_t set_labels(struct invocation *cli, thaw_error *error)
{
    for (size_t i = 0; i < cli->labels.count; i++) {
        const char *pair = cli->labels.words[i], *text = strchr(pair, '=') + 1;
        char *key = allocated(strndup(pair, text - 1 - pair));
        int32_t code = thaw_sandbox_set_label(cli->sandbox, key, *text ? text : NULL, error);
        free(key);
        if (code != THAW_OK) {
            cli->name = NULL; /* so that nothing is saved */
            return code;
        }
    }
    return THAW_OK;
}

/*
 * An open has one timeout, both for the lock and for the start. It must be short for --wait to
 * hold, so a start that proves to need longer is tried again with more.
 */
static int32_t open_when_free(struct invocation *cli, const char *name, thaw_error *error)
{
    uint64_t start_needs_ms = 0;
    for (;;) {
        TRY(wait_until_free(cli, name, error));
        thaw_sandbox_options options = cli->machine;
        options.timeout_ms = MAX(options.timeout_ms ?: START_TIMEOUT_MS, start_needs_ms);
        cli->began_ms = clock_now_ms();
        int32_t code = thaw_sandbox_open(cli->store, name, &options, &cli->sandbox, error);
        if (code != THAW_E_TIMEOUT)
            return code;
        if (is_in_use(cli, name))
            continue;
        if (options.timeout_ms >= START_TIMEOUT_MS)
            return code;
        start_needs_ms = MIN(options.timeout_ms * OPEN_TIMEOUT_GROWTH, START_TIMEOUT_MS);
    }
}

int32_t open_sandbox(struct invocation *cli, thaw_error *error)
{
    if (cli->console_path && !cli->console_file &&
        !(cli->console_file = fopen(cli->console_path, "we")))
        return fail_system(error, "cannot write %s", cli->console_path);
    cli->began_ms = clock_now_ms();
    TRY(cli->vm == NAMED_SANDBOX
            ? open_when_free(cli, cli->name, error)
            : thaw_sandbox_create(cli->store, &cli->machine, &cli->sandbox, error));
    cli->started_ms = clock_now_ms();
    TRY(set_labels(cli, error));
    return thaw_sandbox_is_joined(cli->sandbox) ? announce_lasting_network(cli, error)
                                                : announce_network(cli, error);
}

static json_t *milliseconds(double value)
{
    return json_real(round(value * 1e3) / 1e3);
}

static json_t *describe_timings(struct invocation *cli, const thaw_usage *usage)
{
    json_t *timings = json_object();
    double now = clock_now_ms();
    json_object_set_new(timings, "start_ms", milliseconds(cli->started_ms - cli->began_ms));
    json_object_set_new(timings, "command_ms", milliseconds(now - cli->started_ms));
    json_object_set_new(timings, "total_ms", milliseconds(now - cli->began_ms));
    json_object_set_new(timings, "spawn_ms", milliseconds((double)usage->spawn_ns / NS_PER_MS));
    json_object_set_new(timings, "jail_ms", milliseconds((double)usage->jail_ns / NS_PER_MS));
    json_object_set_new(timings, "kvm_setup_ms",
                        milliseconds((double)usage->kvm_setup_ns / NS_PER_MS));
    json_object_set_new(timings, "load_state_ms",
                        milliseconds((double)usage->load_state_ns / NS_PER_MS));
    return timings;
}

static json_t *describe_usage(const thaw_usage *usage)
{
    json_t *figures = json_object(), *jail = json_array();
#define COPY_FIGURE(name) json_object_set_new(figures, #name, json_integer((json_int_t)usage->name))
    COPY_FIGURE(cpus);
    COPY_FIGURE(memory_bytes);
    COPY_FIGURE(disk_bytes);
    COPY_FIGURE(cpu_ns);
    COPY_FIGURE(private_memory_bytes);
    COPY_FIGURE(disk_read_bytes);
    COPY_FIGURE(disk_written_bytes);
    COPY_FIGURE(changed_disk_bytes);
    for (size_t bit = 0; jail_layer_names[bit]; bit++) {
        if (usage->jail >> bit & 1)
            json_array_append_new(jail, json_string(jail_layer_names[bit]));
    }
    json_object_set_new(figures, "jail", jail);
    return figures;
}

int32_t record_usage(struct invocation *cli, thaw_error *error)
{
    thaw_usage usage = {.size = sizeof usage};
    TRY(thaw_sandbox_usage(cli->sandbox, &usage, error));
    json_object_set_new(cli->result, "restored", json_boolean(usage.restored));
    json_object_set_new(cli->result, "timings", describe_timings(cli, &usage));
    json_object_set_new(cli->result, "usage", describe_usage(&usage));
    return THAW_OK;
}

static int32_t write_console(struct invocation *cli, thaw_error *error)
{
    char *text;
    uint64_t length;
    TRY(thaw_sandbox_console(cli->sandbox, &text, &length, error));
    bool written = fwrite(text, 1, length, cli->console_file) == length;
    thaw_free(text);
    if (fclose(cli->console_file) != 0 || !written)
        return fail_system(error, "cannot write %s", cli->console_path);
    return THAW_OK;
}

static void ignore_process(void *context, const thaw_process_info *info)
{
    (void)context, (void)info;
}

/* A save would find out too, but later than someone who set a timeout or sent a signal expects. */
static bool guest_is_stuck(struct invocation *cli, int32_t outcome)
{
    if (outcome != THAW_E_TIMEOUT && cli->status != STATUS_TIMEOUT && !stop_was_requested())
        return false;
    int64_t timeout_ms = limit_by_signals(SIGN_OF_LIFE_TIMEOUT_MS);
    return thaw_process_list(cli->sandbox, ignore_process, NULL, timeout_ms, NULL) ==
           THAW_E_TIMEOUT;
}

void stop_cell(thaw_eval *eval)
{
    thaw_eval_event event = {.size = sizeof event};
    double began_ms = clock_now_ms();
    int32_t code = thaw_eval_interrupt(eval, NULL);
    while ((code == THAW_OK || code == THAW_E_TIMEOUT) && event.type != THAW_EVAL_ENDED &&
           clock_now_ms() - began_ms <
               (insistent_signal() ? HURRIED_STOP_TIMEOUT_MS : STOP_TIMEOUT_MS))
        code = thaw_eval_read(eval, STOP_SLICE_MS, &event, NULL);
}

static int32_t suspend(struct invocation *cli, int32_t outcome, thaw_error *error)
{
    if (guest_is_stuck(cli, outcome))
        return fail(error, THAW_E_TIMEOUT, "the guest does not answer, so it cannot be saved");
    double before = clock_now_ms();
    const char *first_name = cli->vm == NEW_SANDBOX ? cli->name : NULL;
    exit_if_insisted_after(PROTECTED_SAVE_MS);
    /* The library still limits the guest's part, while the host's disk may take any time. */
    int32_t code = thaw_sandbox_suspend(cli->sandbox, first_name, THAW_FOREVER, error);
    exit_if_insisted_after(THAW_FOREVER);
    TRY(code);
    json_t *timings = json_object_get(cli->result, "timings");
    json_object_set_new(timings, "save_ms", milliseconds(clock_now_ms() - before));
    json_object_set_new(timings, "total_ms", milliseconds(clock_now_ms() - cli->began_ms));
    return THAW_OK;
}

int32_t finish_sandbox(struct invocation *cli, int32_t outcome, thaw_error *error)
{
    if (!cli->sandbox)
        return outcome;
    /* Only the first failure is reported. */
    thaw_error later;
    int32_t concluded = conclude_network(cli, outcome == THAW_OK ? error : &later);
    outcome = outcome == THAW_OK ? concluded : outcome;
    if (cli->console_file) {
        int32_t code = write_console(cli, outcome == THAW_OK ? error : &later);
        outcome = outcome == THAW_OK ? code : outcome;
    }
    if (thaw_sandbox_is_joined(cli->sandbox)) {
        /* `thaw label` reads what is stored. */
        if (cli->name && cli->labels.count > 0 && outcome == THAW_OK)
            outcome = thaw_sandbox_save(cli->sandbox, NULL, THAW_FOREVER, error);
    } else if (cli->name) {
        int32_t code = suspend(cli, outcome, outcome == THAW_OK ? error : &later);
        outcome = outcome == THAW_OK ? code : outcome;
        if (code != THAW_OK && cli->vm == NAMED_SANDBOX)
            notice(cli, "'%s' stays as it was before this command", cli->name);
    }
    thaw_sandbox_destroy(cli->sandbox);
    cli->sandbox = NULL;
    return outcome;
}
