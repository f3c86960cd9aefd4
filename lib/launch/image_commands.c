#include "lib/launch/image_commands.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/string_list.h"
#include "lib/sandbox/sandbox.h"

#define DEFAULT_READY_TIMEOUT_MS (60 * MS_PER_SECOND)
#define REPORT_TIMEOUT_MS (30 * MS_PER_SECOND)
#define LOOK_INTERVAL_MS 100
#define IDLE_WINDOW_MS (2 * MS_PER_SECOND)
#define IDLE_RATIO 10
#define LINE_SIZE 400
#define TABLE_SIZE (64 * KIB)

/* A command whose output becomes progress, a line at a time. */
struct followed {
    thaw_sandbox *sandbox;
    const char *role;
    thaw_process *process;
    bool has_ended;
    int32_t status;
    char line[LINE_SIZE];
    size_t line_length;
    char last_line[LINE_SIZE];
};

static void stop_following(struct followed *command)
{
    thaw_process_close(command->process);
}
#define AUTO_STOP_FOLLOWING __attribute__((cleanup(stop_following)))

static void end_line(struct followed *command)
{
    if (command->line_length == 0)
        return;
    command->line[command->line_length] = '\0';
    command->line_length = 0;
    text_make_printable(strcpy(command->last_line, command->line)); /* NOLINT: of one size */
    store_progress(command->sandbox->store, "%s: %s", command->role, command->last_line);
}

static void take_output(struct followed *command, const uint8_t *data, uint64_t length)
{
    for (uint64_t i = 0; i < length; i++) {
        if (data[i] == '\n' || data[i] == '\r')
            end_line(command);
        else if (command->line_length < LINE_SIZE - 1)
            command->line[command->line_length++] = data[i] == '\t' ? ' ' : (char)data[i];
    }
}

/* Returns when the command ends or `until` comes. Only the command's failure is an error. */
static int32_t follow(struct followed *command, deadline_t until, thaw_error *error)
{
    while (!command->has_ended && clock_now_ns() < until) {
        thaw_process_event event = {.size = sizeof event};
        int32_t status =
            thaw_process_read(command->process, deadline_left_ms(until), &event, error);
        if (status == THAW_E_TIMEOUT)
            return THAW_OK;
        TRY(status);
        take_output(command, event.data, event.length);
        command->has_ended = event.type == THAW_PROCESS_ENDED;
        command->status = event.status;
        if (command->has_ended)
            end_line(command);
        if (command->has_ended && event.end == THAW_END_OUT_OF_MEMORY)
            return fail(error, THAW_E_LIMIT, "the %s command ran out of memory", command->role);
    }
    if (!command->has_ended || command->status == 0)
        return THAW_OK;
    return fail_invalid(error, "the %s command failed with status %d%s%s", command->role,
                        command->status, *command->last_line ? ": " : "", command->last_line);
}

/* A download that the rules refused is the usual reason for a step to fail. */
static void report_denials(thaw_sandbox *sandbox)
{
    char *text;
    if (thaw_network_denials(sandbox, REPORT_TIMEOUT_MS, &text, NULL) != THAW_OK)
        return;
    for (char *rest = text; rest && *rest;)
        store_progress(sandbox->store, "%s", strsep(&rest, "\n"));
    thaw_free(text);
}

int32_t image_run_step(thaw_sandbox *sandbox, const char *role, const char *const *argv,
                       deadline_t deadline, thaw_error *error)
{
    AUTO_STOP_FOLLOWING struct followed command = {.sandbox = sandbox, .role = role};
    thaw_exec_options options = {.size = sizeof options, .argv = argv};
    TRY(thaw_process_start(sandbox, &options, &command.process, error));
    int32_t status = follow(&command, deadline, error);
    report_denials(sandbox);
    int32_t logged = thaw_audit_flush(sandbox, REPORT_TIMEOUT_MS, status == THAW_OK ? error : NULL);
    if (status == THAW_OK && !command.has_ended)
        return fail(error, THAW_E_TIMEOUT, "the %s command did not end in time", role);
    return status == THAW_OK ? logged : status;
}

struct startup {
    thaw_sandbox *sandbox;
    const struct command_defaults *defaults;
    const struct start_command *start;
    deadline_t deadline;
    deadline_t window_end; /* of the time over which idleness is judged */
    uint64_t busy_ticks;
    uint64_t all_ticks;
    char table[TABLE_SIZE];
};

static thaw_exec_options exec_options(const struct startup *startup, char **argv)
{
    return (thaw_exec_options){.size = sizeof(thaw_exec_options),
                               .argv = CONST_STRINGS(argv),
                               .env = CONST_STRINGS(startup->defaults->env),
                               .workdir = startup->defaults->workdir ?: "/",
                               .user = startup->defaults->user ?: "0"};
}

/* Reading /proc takes no program in the image. A file that the kernel lacks reads as empty. */
static int32_t read_table(struct startup *startup, const char *path, thaw_error *error)
{
    thaw_file *file = NULL;
    thaw_file_options options = {.size = sizeof options, .user = "0"};
    uint64_t used = 0, length = 1;
    int32_t status = thaw_file_open(startup->sandbox, path, &options, &file, error);
    while (status == THAW_OK && length > 0 && used < TABLE_SIZE - 1) {
        status = thaw_file_read(file, startup->table + used, TABLE_SIZE - 1 - used,
                                DEFAULT_READY_TIMEOUT_MS, &length, error);
        used += status == THAW_OK ? length : 0;
    }
    thaw_file_close(file);
    startup->table[used] = '\0';
    return status == THAW_E_NOT_FOUND ? THAW_OK : status;
}

/* A listener's line has "ADDRESS:PORT 00000000:0000 0A", with all numbers in hexadecimal. */
static bool lists_listener(const char *table, uint64_t port)
{
    for (const char *at = table; (at = strchr(at, ':')); at++) {
        char *rest;
        uint64_t found = strtoull(at + 1, &rest, HEXADECIMAL);
        rest += strspn(rest, " 0");
        if (starts_with(rest, ":0000 0A") && (port == 0 || found == port))
            return true;
    }
    return false;
}

static int32_t is_listening(struct startup *startup, bool *answer, thaw_error *error)
{
    static const char *const paths[] = {"/proc/net/tcp", "/proc/net/tcp6"};
    *answer = false;
    for (size_t i = 0; i < COUNT_OF(paths) && !*answer; i++) {
        TRY(read_table(startup, paths[i], error));
        *answer = lists_listener(startup->table, startup->start->ready_port);
    }
    return THAW_OK;
}

/* By the guest's own account of its time, which a busy host cannot make look idle. */
static int32_t has_gone_idle(struct startup *startup, bool *answer, thaw_error *error)
{
    if (clock_now_ns() < startup->window_end)
        return THAW_OK;
    TRY(read_table(startup, "/proc/stat", error));
    /* It starts with "cpu USER NICE SYSTEM IDLE". Our own looking is nearly all system time. */
    char *next = startup->table + strcspn(startup->table, " ");
    uint64_t busy = strtoull(next, &next, DECIMAL);
    busy += strtoull(next, &next, DECIMAL);
    uint64_t all = busy + strtoull(next, &next, DECIMAL);
    all += strtoull(next, &next, DECIMAL);
    *answer = startup->window_end != 0 &&
              (busy - startup->busy_ticks) * IDLE_RATIO <= all - startup->all_ticks;
    startup->busy_ticks = busy;
    startup->all_ticks = all;
    startup->window_end = deadline_after_ms(IDLE_WINDOW_MS);
    return THAW_OK;
}

static int32_t passes_check(struct startup *startup, bool *answer, thaw_error *error)
{
    thaw_exec_options options = exec_options(startup, startup->start->ready);
    thaw_run_result result = {.size = sizeof result};
    options.timeout_ms = (uint64_t)MAX(deadline_left_ms(startup->deadline), 1);
    TRY(thaw_sandbox_run(startup->sandbox, &options, NULL, 0, &result, error));
    thaw_free(result.out);
    thaw_free(result.err);
    *answer = result.status == 0;
    if (result.end == THAW_END_NOT_FOUND || result.end == THAW_END_CANNOT_RUN)
        return fail_invalid(error, "the ready command cannot be run");
    return THAW_OK;
}

static int32_t is_ready(struct startup *startup, bool *answer, thaw_error *error)
{
    *answer = true;
    if (startup->start->ready_port || !startup->start->ready)
        TRY(is_listening(startup, answer, error));
    if (startup->start->ready)
        return *answer ? passes_check(startup, answer, error) : THAW_OK;
    return *answer || startup->start->ready_port ? THAW_OK : has_gone_idle(startup, answer, error);
}

static int32_t fail_not_ready(const struct startup *startup, bool is_listening, thaw_error *error)
{
    const char *late = "the start command was not ready in time";
    if (startup->start->ready_port && !is_listening)
        return fail(error, THAW_E_TIMEOUT, "%s: nothing listens on port %" PRIu64, late,
                    startup->start->ready_port);
    return fail(error, THAW_E_TIMEOUT, "%s: %s", late,
                startup->start->ready
                    ? "the ready command never succeeded"
                    : "it stays busy and opens no port, so give it a ready command");
}

static int32_t start_and_wait(struct startup *startup, thaw_error *error)
{
    AUTO_STOP_FOLLOWING struct followed command = {.sandbox = startup->sandbox, .role = "start"};
    thaw_exec_options options = exec_options(startup, startup->start->argv);
    options.flags = THAW_EXEC_BACKGROUND;
    store_progress(startup->sandbox->store, "waiting for the image's start command");
    TRY(thaw_process_start(startup->sandbox, &options, &command.process, error));
    bool answer = false;
    while (!answer && clock_now_ns() < startup->deadline) {
        TRY(follow(&command, deadline_after_ms(LOOK_INTERVAL_MS), error));
        /* One that ends well may have left a daemon. */
        if (command.has_ended)
            usleep(LOOK_INTERVAL_MS * MS_PER_SECOND);
        TRY(is_ready(startup, &answer, error));
    }
    if (answer)
        return THAW_OK;
    TRY(is_listening(startup, &answer, error));
    return fail_not_ready(startup, answer, error);
}

int32_t image_run_start(thaw_sandbox *sandbox, const struct settings *image, deadline_t deadline,
                        thaw_error *error)
{
    struct startup *startup = calloc(1, sizeof *startup);
    if (!startup)
        return fail_no_memory(error);
    startup->sandbox = sandbox;
    startup->defaults = &image->defaults;
    startup->start = &image->start;
    startup->deadline = MIN(
        deadline, deadline_from_option(image->start.ready_timeout_ms, DEFAULT_READY_TIMEOUT_MS));
    int32_t status = start_and_wait(startup, error);
    free(startup);
    return status;
}
