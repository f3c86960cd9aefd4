/* thaw eval. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/cli/relay.h"
#include "tools/common/command.h"
#include "tools/common/output.h"
#include "tools/common/signals.h"

#define CODE_LIMIT (64 << 20)
/* What one form costs in the result beside its bytes, so that empty ones add up too. */
#define FORM_OVERHEAD 1024
#define STOP_TIMEOUT_MS 30000
/* Still more than the five seconds after which the guest kills a stubborn interpreter. */
#define HURRIED_STOP_TIMEOUT_MS 8000
#define STOP_SLICE_MS 250
#define MAX_SAVED_FORMS 1000

static const char *context_name, *save_dir;
static bool restart;

static const struct flag eval_options[] = {
    {"--context", "NAME", "use the interpreter of this name, started on first use",
     AS_TEXT(context_name)},
    {"--restart", NULL, "start with a new interpreter, and no variables", AS_SWITCH(restart)},
    {"-o, --output", "DIR", "save figures, HTML and other rich results there", AS_TEXT(save_dir)},
    {0},
};

struct cell {
    thaw_eval *eval;
    thaw_eval_event event;
    struct output output;
    json_t *forms; /* of the object that is arriving */
    uint32_t item;
    unsigned saved;
    bool hinted;
};

static const char *extension_for(const char *mime)
{
    static const char *const known[][2] = {
        {"image/png", "png"},       {"image/jpeg", "jpg"},        {"image/svg+xml", "svg"},
        {"text/html", "html"},      {"text/markdown", "md"},      {"text/latex", "tex"},
        {"application/pdf", "pdf"}, {"application/json", "json"},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (strcmp(mime, known[i][0]) == 0)
            return known[i][1];
    }
    return "bin";
}

/* The guest has no say in the file's name, and no file that is there is replaced. */
static int32_t save_form(struct cell *cell, thaw_error *error)
{
    const thaw_eval_event *form = &cell->event;
    if (++cell->saved > MAX_SAVED_FORMS)
        return cli_fail(error, THAW_E_LIMIT, "the cell has over %d rich results", MAX_SAVED_FORMS);
    if (mkdir(save_dir, 0777) != 0 && errno != EEXIST)
        return cli_fail_errno(error, "cannot make %s", save_dir);
    static unsigned number;
    char path[PATH_MAX];
    FILE *file;
    do {
        snprintf(path, sizeof path, "%s/result-%u.%s", save_dir, ++number,
                 extension_for(form->mime));
        file = fopen(path, "wxe");
    } while (!file && errno == EEXIST);
    bool written = file && fwrite(form->data, 1, form->length, file) == form->length;
    if (!file || fclose(file) != 0 || !written)
        return cli_fail_errno(error, "cannot write %s", path);
    notice("saved %s", path);
    return THAW_OK;
}

static void record_form(struct cell *cell)
{
    const thaw_eval_event *form = &cell->event;
    if (!output_count(&cell->output, form->length + FORM_OVERHEAD))
        return;
    if (!cell->forms || form->item != cell->item) {
        cell->item = form->item;
        cell->forms = allocated(json_object());
        if (form->type == THAW_EVAL_VALUE)
            json_object_set_new(cli.result, "value", cell->forms);
        else
            json_array_append_new(json_object_get(cli.result, "displays"), cell->forms);
    }
    bool is_text = strncmp(form->mime, "text/", strlen("text/")) == 0 ||
                   strstr(form->mime, "json") || strstr(form->mime, "+xml");
    json_object_set_new(cell->forms, form->mime,
                        (is_text ? json_from_bytes : json_base64)(form->data, form->length));
}

static int32_t print_line(struct cell *cell, int fd, thaw_error *error)
{
    const thaw_eval_event *event = &cell->event;
    CLI_TRY(output_write(&cell->output, fd, event->data, event->length, error));
    bool has_newline = event->length && event->data[event->length - 1] == '\n';
    return output_write(&cell->output, fd, "\n", !has_newline, error);
}

static int32_t show_form(struct cell *cell, thaw_error *error)
{
    if (cli.json)
        record_form(cell);
    if (strcmp(cell->event.mime, "text/plain") == 0)
        return cli.json ? THAW_OK : print_line(cell, STDOUT_FILENO, error);
    if (save_dir)
        return save_form(cell, error);
    if (!cli.json && !cell->hinted)
        notice("there is also %.40s, which --output DIR would save", cell->event.mime);
    cell->hinted = true;
    return THAW_OK;
}

static int32_t show_event(struct cell *cell, thaw_error *error)
{
    const thaw_eval_event *event = &cell->event;
    switch (event->type) {
    case THAW_EVAL_STDOUT:
        return output_write(&cell->output, STDOUT_FILENO, event->data, event->length, error);
    case THAW_EVAL_STDERR:
        return output_write(&cell->output, STDERR_FILENO, event->data, event->length, error);
    case THAW_EVAL_VALUE:
    case THAW_EVAL_DISPLAY:
        return show_form(cell, error);
    case THAW_EVAL_EXCEPTION:
        json_object_set_new(cli.result, "exception",
                            json_pack("{s:o, s:o, s:o}", "name", json_from_text(event->name),
                                      "message", json_from_text(event->message), "traceback",
                                      json_from_bytes(event->data, event->length)));
        return cli.json ? THAW_OK : print_line(cell, STDERR_FILENO, error);
    default:
        return THAW_OK;
    }
}

static void interrupt_cell(void *context, int number)
{
    if (number != SIGWINCH)
        thaw_eval_interrupt(context, NULL);
}

static int32_t follow_cell(struct cell *cell, thaw_error *error)
{
    while (cell->event.type != THAW_EVAL_ENDED && output_goes_on(&cell->output)) {
        int32_t code = thaw_eval_read(cell->eval, 0, &cell->event, error);
        if (code == THAW_E_TIMEOUT)
            poll_or_signal(&(struct pollfd){thaw_eval_fd(cell->eval), POLLIN, 0}, 1,
                           thaw_eval_poll_ms(cell->eval));
        else
            CLI_TRY(code == THAW_OK ? show_event(cell, error) : code);
    }
    return THAW_OK;
}

void stop_cell(thaw_eval *eval)
{
    thaw_eval_event event = {.size = sizeof event};
    double began_ms = clock_ms();
    int32_t code = thaw_eval_interrupt(eval, NULL);
    while ((code == THAW_OK || code == THAW_E_TIMEOUT) && event.type != THAW_EVAL_ENDED &&
           clock_ms() - began_ms < (insistent_signal() ? HURRIED_STOP_TIMEOUT_MS : STOP_TIMEOUT_MS))
        code = thaw_eval_read(eval, STOP_SLICE_MS, &event, NULL);
}

static void report_cell_end(const struct cell *cell)
{
    const thaw_eval_event *ended = &cell->event;
    uint32_t end = ended->type == THAW_EVAL_ENDED ? ended->end : THAW_CELL_INTERRUPTED;
    cli.status = end == THAW_CELL_OK ? 0 : STATUS_FAILED;
    if (end == THAW_CELL_INTERRUPTED)
        cli.status = STATUS_SIGNALED + (cell->output.abandoned ? cell->output.abandoned : SIGINT);
    if (end == THAW_CELL_TIMEOUT) {
        cli.status = STATUS_TIMEOUT;
        notice("the code timed out; its variables are kept");
    }
    if (end == THAW_CELL_CRASHED)
        notice("the interpreter ended, and its variables are gone: %.*s", (int)ended->length,
               (const char *)ended->data);
    if (cell->output.over_limit)
        notice("the code was interrupted for too much output; --max-output sets the limit");
    json_object_set_new(cli.result, "status", json_integer(cli.status));
    json_object_set_new(cli.result, "end", json_string(cell_end_name(end)));
}

static int32_t run_cell(const char *code, thaw_error *error)
{
    thaw_eval_options options = {
        .size = sizeof options,
        .code = code,
        .context = context_name,
        .workdir = cli.workdir,
        .env = cli.env.words,
        .timeout_ms = cli.timeout_ms,
    };
    struct cell cell = {.event.size = sizeof cell.event, .output.on_signal = interrupt_cell};
    json_object_update_new(cli.result,
                           json_pack("{s:n, s:[], s:n}", "value", "displays", "exception"));
    CLI_TRY(catch_signals(error));
    CLI_TRY(thaw_eval_start(cli.sandbox, &options, &cell.eval, error));
    cell.output.context = cell.eval;
    int32_t outcome = follow_cell(&cell, error);
    if (outcome == THAW_OK)
        report_cell_end(&cell);
    output_record(&cell.output);
    if (cell.event.type != THAW_EVAL_ENDED)
        stop_cell(cell.eval);
    thaw_eval_close(cell.eval);
    if (cli.json)
        record_usage(NULL);
    return outcome;
}

static int32_t read_code(struct byte_buffer *code, thaw_error *error)
{
    char piece[BUFSIZ];
    size_t length;
    do {
        length = fread(piece, 1, sizeof piece, stdin);
        if (memchr(piece, '\0', length))
            return cli_refuse(error, "the code on stdin holds a NUL byte; it must be UTF-8 text");
        byte_buffer_add(code, piece, length);
        if (code->length > CODE_LIMIT)
            return cli_refuse(error, "the code on stdin is over %s", size_text(CODE_LIMIT).text);
    } while (length == sizeof piece);
    return ferror(stdin) ? cli_fail_errno(error, "cannot read stdin") : THAW_OK;
}

static int32_t eval(thaw_error *error)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    static struct byte_buffer piped;
    const char *code = cli.operands.words[1];
    if (!code || strcmp(code, "-") == 0) {
        CLI_TRY(read_code(&piped, error));
        code = piped.bytes;
    }
    if (strncmp(code, byte_order_mark, strlen(byte_order_mark)) == 0)
        code += strlen(byte_order_mark);

    CLI_TRY(resume_sandbox(error));
    if (restart) {
        int32_t outcome = thaw_eval_forget(cli.sandbox, context_name, GUEST_TIMEOUT_MS, error);
        CLI_TRY(outcome == THAW_E_NOT_FOUND ? THAW_OK : outcome);
    }
    return run_cell(code, error);
}

static int32_t check_eval(thaw_error *error)
{
    struct stat folder;
    if (!cli.operands.words[1] && isatty(STDIN_FILENO))
        return cli_refuse(error, "no code to run: give it as an argument, or - to type it");
    if (save_dir && stat(save_dir, &folder) == 0 && !S_ISDIR(folder.st_mode))
        return cli_refuse(error, "--output: %s is not a directory", save_dir);
    return THAW_OK;
}

const struct command eval_entry = {
    .name = "eval",
    .usage = "SANDBOX [OPTIONS] [CODE]",
    .summary = "run Python code in a sandbox's live interpreter",
    .help =
        "Runs CODE, or stdin, and prints the value of its last expression. Variables stay for the\n"
        "next call, also after an exception (status 1), a timeout or Ctrl-C.\n\n"
        "Examples:\n"
        "  thaw eval box 'import numpy as np; a = np.arange(10)'\n"
        "  thaw eval box 'a.sum()'\n"
        "  thaw eval box --output figures <plot.py",
    .options = {eval_options, environment_options, timeout_option, SANDBOX_OPTIONS, wait_option,
                json_option},
    .min_operands = 1,
    .max_operands = 2,
    .vm = NAMED_SANDBOX,
    .check = check_eval,
    .run = eval,
};
