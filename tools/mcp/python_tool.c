/* run_python. */
#include <poll.h>
#include <string.h>

#include "tools/mcp/protocol.h"
#include "tools/mcp/tool.h"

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
            mcp_wait(thaw_eval_fd(eval), POLLIN, thaw_eval_poll_ms(eval));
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

static int32_t run_python(struct invocation *cli, const json_t *arguments, struct reply *reply,
                          thaw_error *error)
{
    thaw_eval_options options = {
        .size = sizeof options,
        .code = text_argument(arguments, "code"),
        .timeout_ms = call_timeout_ms(cli, arguments, false),
    };
    thaw_eval *eval;
    TRY(thaw_eval_start(cli->sandbox, &options, &eval, error));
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
