/* run_command and run_python. */
#include <math.h>
#include <string.h>

#include "tools/cli/relay.h"
#include "tools/mcp/protocol.h"
#include "tools/mcp/tool.h"

#define DEFAULT_TIMEOUT_MS (60 * 1000)
#define DEFAULT_CEILING_MS (60 * 60 * 1000)
#define TIMEOUT_PARAMETER                                                                          \
    {                                                                                              \
        "timeout_seconds", PARAMETER_NUMBER, false,                                                \
            "Stop after this long. The operator sets a ceiling."                                   \
    }

/* The operator's --timeout is both the default and the most that the model may ask for. */
static uint64_t timeout_ms(const json_t *arguments)
{
    double asked = ceil(json_number_value(json_object_get(arguments, "timeout_seconds")) * 1000);
    uint64_t ceiling = cli.timeout_ms ? cli.timeout_ms : DEFAULT_CEILING_MS;
    if (asked == 0)
        return cli.timeout_ms ? cli.timeout_ms : DEFAULT_TIMEOUT_MS;
    return asked < (double)ceiling ? (uint64_t)asked : ceiling;
}

static void note_command_end(const thaw_process_event *ended, uint64_t limit_ms,
                             struct reply *reply)
{
    reply->is_error = ended->status != 0;
    if (ended->end == THAW_END_TIMEOUT)
        reply_note(reply, "timed out after %g s, and was killed", (double)limit_ms / 1000);
    else if (ended->end == THAW_END_OUT_OF_MEMORY)
        reply_note(reply, "killed: out of memory");
    else if (ended->end == THAW_END_OUTPUT_LIMIT)
        reply_note(reply, "killed: too much output");
    else if (ended->length)
        reply_note(reply, "could not start: %.*s", (int)ended->length, (const char *)ended->data);
    else if (ended->status)
        reply_note(reply, "exit status %d", ended->status);
}

static int32_t follow_command(thaw_process *process, const thaw_exec_options *options,
                              struct reply *reply, thaw_error *error)
{
    thaw_process_event event = {.size = sizeof event};
    while (!mcp_cancelled()) {
        int32_t code = thaw_process_read(process, 0, &event, error);
        if (code == THAW_E_TIMEOUT) {
            mcp_wait(thaw_process_fd(process), thaw_process_poll_ms(process));
            continue;
        }
        CLI_TRY(code);
        if (event.type == THAW_PROCESS_ENDED) {
            note_command_end(&event, options->timeout_ms, reply);
            break;
        }
        if (event.type == THAW_PROCESS_STARTED && options->flags & THAW_EXEC_BACKGROUND) {
            reply_note(reply, "running in the background with pid %u", event.pid);
            break;
        }
        reply_add(reply, event.data, event.length);
    }
    return THAW_OK;
}

static int32_t run_command(const json_t *arguments, struct reply *reply, thaw_error *error)
{
    /* Models write bash, but not every image has it. */
    static const char *const launcher = "[ -x /bin/bash ] && exec /bin/bash -c \"$0\" 2>&1; "
                                        "exec /bin/sh -c \"$0\" 2>&1";
    bool background = json_is_true(json_object_get(arguments, "background"));
    const char *argv[] = {"/bin/sh", "-c", launcher, text_argument(arguments, "command"), NULL};
    thaw_exec_options options = {
        .size = sizeof options,
        .flags = background ? THAW_EXEC_BACKGROUND : 0,
        .argv = argv,
        .workdir = text_argument(arguments, "workdir"),
        .timeout_ms = background ? cli.timeout_ms : timeout_ms(arguments),
    };
    thaw_process *process;
    CLI_TRY(thaw_process_start(cli.sandbox, &options, &process, error));
    int32_t code = follow_command(process, &options, reply, error);
    thaw_process_close(process);
    return code;
}

const struct tool command_tool = {
    .name = "run_command",
    .description =
        "Runs a shell command in the sandbox, and returns its stdout and stderr together. "
        "Files and processes stay; the shell's directory and variables do not.",
    .parameters =
        {
            {"command", PARAMETER_TEXT, true,
             "For bash, or sh if there is none. It gets no stdin."},
            {"workdir", PARAMETER_TEXT, false, "The directory to run in."},
            TIMEOUT_PARAMETER,
            {"background", PARAMETER_SWITCH, false,
             "Return at once, as for a server. Send the output to a file to read it later."},
        },
    .run = run_command,
};

static void add_form(const thaw_eval_event *form, struct reply *reply)
{
    if (strcmp(form->mime, "image/png") == 0 || strcmp(form->mime, "image/jpeg") == 0)
        reply_add_image(reply, form->mime, form->data, form->length);
    else if (strcmp(form->mime, "text/plain") == 0)
        reply_add_line(reply, form->data, form->length);
}

static void note_cell_end(const thaw_eval_event *ended, uint64_t limit_ms, struct reply *reply)
{
    reply->is_error = ended->end != THAW_CELL_OK;
    if (ended->end == THAW_CELL_TIMEOUT)
        reply_note(reply, "timed out after %g s; the variables are kept", (double)limit_ms / 1000);
    if (ended->end == THAW_CELL_CRASHED)
        reply_note(reply, "the interpreter ended, and its variables are gone: %.*s",
                   (int)ended->length, (const char *)ended->data);
}

static int32_t follow_cell(thaw_eval *eval, uint64_t limit_ms, struct reply *reply,
                           thaw_error *error)
{
    thaw_eval_event event = {.size = sizeof event};
    while (event.type != THAW_EVAL_ENDED && !mcp_cancelled()) {
        int32_t code = thaw_eval_read(eval, 0, &event, error);
        if (code == THAW_E_TIMEOUT)
            mcp_wait(thaw_eval_fd(eval), thaw_eval_poll_ms(eval));
        else if (code != THAW_OK)
            return code;
        else if (event.type == THAW_EVAL_VALUE || event.type == THAW_EVAL_DISPLAY)
            add_form(&event, reply);
        else if (event.type == THAW_EVAL_EXCEPTION)
            reply_add_line(reply, event.data, event.length);
        else if (event.type == THAW_EVAL_ENDED)
            note_cell_end(&event, limit_ms, reply);
        else
            reply_add(reply, event.data, event.length);
    }
    return THAW_OK;
}

static int32_t run_python(const json_t *arguments, struct reply *reply, thaw_error *error)
{
    thaw_eval_options options = {
        .size = sizeof options,
        .code = text_argument(arguments, "code"),
        .timeout_ms = timeout_ms(arguments),
    };
    thaw_eval *eval;
    CLI_TRY(thaw_eval_start(cli.sandbox, &options, &eval, error));
    int32_t code = follow_cell(eval, options.timeout_ms, reply, error);
    if (code == THAW_OK && mcp_cancelled())
        stop_cell(eval);
    thaw_eval_close(eval);
    return code;
}

const struct tool python_tool = {
    .name = "run_python",
    .description =
        "Runs code in the sandbox's live Python interpreter, as in a notebook: variables "
        "stay between calls. Returns what it prints, the last expression's value, and "
        "figures as images.",
    .parameters = {{"code", PARAMETER_TEXT, true, "Python source."}, TIMEOUT_PARAMETER},
    .run = run_python,
};
