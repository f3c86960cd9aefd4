/*
 * run_command. The script reaches its shell in variables and not as an argument, where `pgrep -f`
 * and `pkill -f` would find it. Linux takes no string above 128 KiB, so it travels in pieces.
 */
#include <poll.h>
#include <string.h>

#include "base/utf8.h"
#include "tools/mcp/protocol.h"
#include "tools/mcp/tool.h"

#define MAX_SCRIPT_BYTES (1 << 20)
#define PIECE_BYTES (120 << 10)
#define MAX_PIECES 9
#define LAUNCHER_WORDS 4
#define DESCRIPTION_BYTES 200
#define SHELL_OPERATORS ";&|<>()`\n"

/* Its arguments are the pieces, so that the behaviour log has them. Not every image has bash. */
#define LAUNCHER                                                                                   \
    "export THAW_1=\"$1\" THAW_2=\"$2\" THAW_3=\"$3\" THAW_4=\"$4\" THAW_5=\"$5\" "                \
    "THAW_6=\"$6\" THAW_7=\"$7\" THAW_8=\"$8\" THAW_9=\"$9\"; "                                    \
    "[ -x /bin/bash ] && exec /bin/bash -c '$THAW_RUN' 2>&1; exec /bin/sh -c '$THAW_RUN' 2>&1"

/* The space keeps a script that starts with a dash from being taken for an option. */
#define RUNNER(action)                                                                             \
    "THAW_RUN=eval thaw_script=\" $THAW_1$THAW_2$THAW_3$THAW_4$THAW_5$THAW_6$THAW_7$THAW_8"        \
    "$THAW_9\"; unset THAW_RUN THAW_1 THAW_2 THAW_3 THAW_4 THAW_5 THAW_6 THAW_7 THAW_8 "           \
    "THAW_9; " action

/* In the background, killing the pid that the model was told must stop the work. */
static const char *choose_runner(const char *script, bool in_background)
{
    if (!in_background)
        return RUNNER("eval \"$thaw_script\"");
    /* A shell replaces itself with a lone program. */
    if (!strpbrk(script, SHELL_OPERATORS) && strlen(script) <= PIECE_BYTES)
        return RUNNER("exec \"$0\" -c \"$thaw_script\"");
    return RUNNER("trap 'trap - TERM; kill 0' TERM; "
                  "(trap - INT QUIT; eval \"$thaw_script\") & wait $!");
}

static int32_t start_script(struct invocation *cli, const char *script, thaw_exec_options options,
                            thaw_process **process, thaw_error *error)
{
    size_t left = strlen(script), count = 0;
    if (left > MAX_SCRIPT_BYTES)
        return fail(error, THAW_E_LIMIT,
                    "a command has at most 1 MiB; put the text in a file with write_file");
    const char *env[] = {choose_runner(script, options.flags & THAW_EXEC_BACKGROUND), NULL};
    char *pieces[MAX_PIECES] = {0};
    for (size_t length; left; left -= length, script += length) {
        length = utf8_whole_length(script, MIN(left, PIECE_BYTES));
        pieces[count++] = allocated(strndup(script, length));
    }
    const char *argv[LAUNCHER_WORDS + MAX_PIECES + 1] = {"/bin/sh", "-c", LAUNCHER, "sh"};
    memcpy(argv + LAUNCHER_WORDS, pieces, sizeof pieces);
    options.argv = argv;
    options.env = env;
    int32_t code = thaw_process_start(cli->sandbox, &options, process, error);
    while (count)
        free(pieces[--count]);
    return code;
}

void describe_command(const thaw_process_info *info, struct buffer *text)
{
    const char *const *word = info->argv;
    if (word[0] && word[1] && word[2] && strcmp(word[2], LAUNCHER) == 0 && word[3])
        word += LAUNCHER_WORDS;
    for (; *word && text->length < DESCRIPTION_BYTES; word++)
        buffer_print(text, " %.*s", (int)MIN(strcspn(*word, "\n"), DESCRIPTION_BYTES), *word);
}

void note_command_end(const thaw_process_event *ended, uint64_t limit_ms, struct reply *reply)
{
    reply->is_error = ended->status != 0;
    if (ended->end == THAW_END_TIMEOUT && limit_ms == 0)
        reply_note(reply, "timed out, and was killed");
    else if (ended->end == THAW_END_TIMEOUT)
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

int32_t follow_command(thaw_process *process, const thaw_exec_options *options,
                       thaw_process_event *last, struct reply *reply, thaw_error *error)
{
    bool in_background = options->flags & THAW_EXEC_BACKGROUND;
    *last = (thaw_process_event){.size = sizeof *last};
    while (!mcp_cancelled()) {
        int32_t code = thaw_process_read(process, 0, last, error);
        if (code == THAW_E_TIMEOUT) {
            if (in_background)
                TRY(wait_for_guest(thaw_process_fd(process), POLLIN, error));
            else
                mcp_wait(thaw_process_fd(process), POLLIN, thaw_process_poll_ms(process));
            continue;
        }
        TRY(code);
        if (last->type == THAW_PROCESS_ENDED ||
            (last->type == THAW_PROCESS_STARTED && in_background))
            break;
        reply_add(reply, last->data, last->length);
    }
    return THAW_OK;
}

static int32_t run_command(struct invocation *cli, const json_t *arguments, struct reply *reply,
                           thaw_error *error)
{
    bool in_background = switch_argument(arguments, "background");
    char workdir[PATH_MAX];
    TRY(expand_home(cli, text_argument(arguments, "workdir") ?: "", workdir, error));
    thaw_exec_options options = {
        .size = sizeof options,
        .flags = in_background ? THAW_EXEC_BACKGROUND : 0,
        .workdir = *workdir ? workdir : NULL,
        .timeout_ms = call_timeout_ms(cli, arguments, in_background),
    };
    thaw_process *process = NULL;
    TRY(start_script(cli, text_argument(arguments, "command"), options, &process, error));
    thaw_process_event last;
    int32_t code = follow_command(process, &options, &last, reply, error);
    if (last.type == THAW_PROCESS_ENDED)
        note_command_end(&last, options.timeout_ms, reply);
    else if (last.type == THAW_PROCESS_STARTED && in_background)
        reply_note(reply, "running in the background with pid %u", last.pid);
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
             "Return at once, as for a server. read_background gives its output."},
        },
    .run = run_command,
};
