/* read_background and stop_background. */
#include <poll.h>
#include <signal.h>

#include "tools/mcp/protocol.h"
#include "tools/mcp/tool.h"

/* Output that the guest has kept arrives within this time of the attaching. */
#define BACKLOG_MS 300
#define TERMINATE_MS 3000

struct lookup {
    uint32_t pid; /* 0 to list all in `reply` */
    struct reply *reply;
    bool is_found;
};

static void consider(void *context, const thaw_process_info *info)
{
    struct lookup *lookup = context;
    if (!(info->flags & THAW_EXEC_BACKGROUND) || (lookup->pid && lookup->pid != info->pid))
        return;
    lookup->is_found = true;
    if (lookup->pid)
        return;
    AUTO_BUFFER struct buffer line = {0};
    describe_command(info, &line);
    AUTO_FREE char *facts = formatted("%u %s:", info->pid, info->running ? "running" : "ended");
    reply_add_line(lookup->reply, facts, strlen(facts));
    reply_add(lookup->reply, line.data, line.length);
}

static int32_t look_up(struct invocation *cli, struct lookup *lookup, thaw_error *error)
{
    return thaw_process_list(cli->sandbox, consider, lookup, (int64_t)time_left_ms(), error);
}

static int32_t attach(struct invocation *cli, const json_t *arguments, uint32_t *pid,
                      thaw_process **process, thaw_error *error)
{
    double given = json_number_value(json_object_get(arguments, "pid"));
    struct lookup lookup = {.pid = *pid = (uint32_t)MIN(given, INT32_MAX)};
    if (lookup.pid)
        TRY(look_up(cli, &lookup, error));
    if (!lookup.is_found)
        return fail(error, THAW_E_NOT_FOUND,
                    "there is no background command %g; read_background with no pid lists them",
                    given);
    return thaw_process_attach(cli->sandbox, *pid, (int64_t)time_left_ms(), process, error);
}

/* Adds output to the reply until the command ends, or `wait_ms` have passed. */
static int32_t gather(thaw_process *process, uint64_t wait_ms, thaw_process_event *last,
                      struct reply *reply, thaw_error *error)
{
    deadline_t deadline = deadline_after_ms((int64_t)wait_ms);
    while (last->type != THAW_PROCESS_ENDED && !mcp_cancelled() && deadline_left_ms(deadline) > 0) {
        int32_t code = thaw_process_read(process, 0, last, error);
        if (code == THAW_E_TIMEOUT) {
            mcp_wait(thaw_process_fd(process), POLLIN, deadline_left_ms(deadline));
            continue;
        }
        TRY(code);
        if (last->type != THAW_PROCESS_ENDED)
            reply_add(reply, last->data, last->length);
    }
    return THAW_OK;
}

static void note_state(const thaw_process_event *last, struct reply *reply)
{
    if (last->type != THAW_PROCESS_ENDED)
        reply_note(reply, "still running");
    else if (last->status == 0)
        reply_note(reply, "exit status 0");
    else
        note_command_end(last, 0, reply);
}

static int32_t read_background(struct invocation *cli, const json_t *arguments, struct reply *reply,
                               thaw_error *error)
{
    if (!json_is_number(json_object_get(arguments, "pid"))) {
        struct lookup lookup = {.reply = reply};
        TRY(look_up(cli, &lookup, error));
        if (!lookup.is_found)
            reply_note(reply, "there is no background command");
        return THAW_OK;
    }
    uint32_t pid;
    thaw_process *process;
    thaw_process_event last = {.size = sizeof last};
    uint64_t wait_ms = allowed_wait_ms(cli, json_object_get(arguments, "wait_seconds"));
    TRY(attach(cli, arguments, &pid, &process, error));
    int32_t code = gather(process, MAX(wait_ms, BACKLOG_MS), &last, reply, error);
    if (code == THAW_OK)
        note_state(&last, reply);
    thaw_process_close(process);
    return code;
}

const struct tool read_background_tool = {
    .name = "read_background",
    .description = "Returns what a background command has written since the last read, and whether "
                   "it has ended. With no pid, lists the background commands.",
    .parameters =
        {
            {"pid", PARAMETER_NUMBER, false, "As run_command gave it."},
            {"wait_seconds", PARAMETER_NUMBER, false, "Wait up to this long for it to end."},
        },
    .read_only = true,
    .run = read_background,
};

/* Its children can outlive its first process. They get their own three seconds. */
static int32_t end_process_group(struct invocation *cli, uint32_t pid, thaw_error *error)
{
    static const char script[] = "for _ in 1 2 3 4 5 6 7 8 9 10; do "
                                 "kill -0 -$1 || exit; sleep 0.3; done; kill -9 -$1";
    AUTO_FREE char *group = formatted("%u", pid);
    thaw_exec_options options = {.size = sizeof options,
                                 .argv =
                                     (const char *[]){"/bin/sh", "-c", script, "sh", group, NULL},
                                 .user = "0",
                                 .timeout_ms = time_left_ms()};
    thaw_run_result result = {.size = sizeof result};
    TRY(thaw_sandbox_run(cli->sandbox, &options, NULL, 0, &result, error));
    thaw_free(result.out);
    thaw_free(result.err);
    return THAW_OK;
}

static int32_t stop_background(struct invocation *cli, const json_t *arguments, struct reply *reply,
                               thaw_error *error)
{
    uint32_t pid;
    thaw_process *process;
    thaw_process_event last = {.size = sizeof last};
    TRY(attach(cli, arguments, &pid, &process, error));
    /* If it has ended already these fail, and its stream says how. */
    thaw_process_signal(cli->sandbox, pid, SIGTERM, (int64_t)time_left_ms(), NULL);
    int32_t code = gather(process, TERMINATE_MS, &last, reply, error);
    if (code == THAW_OK && last.type != THAW_PROCESS_ENDED) {
        thaw_process_signal(cli->sandbox, pid, SIGKILL, (int64_t)time_left_ms(), NULL);
        code = gather(process, time_left_ms(), &last, reply, error);
    } else if (code == THAW_OK) {
        code = end_process_group(cli, pid, error);
    }
    if (code == THAW_OK)
        note_state(&last, reply);
    reply->is_error = last.type != THAW_PROCESS_ENDED;
    thaw_process_close(process);
    return code;
}

const struct tool stop_background_tool = {
    .name = "stop_background",
    .description = "Ends a background command with SIGTERM, or after three seconds with SIGKILL, "
                   "and returns its last output.",
    .parameters = {{"pid", PARAMETER_NUMBER, true, "As run_command gave it."}},
    .run = stop_background,
};
