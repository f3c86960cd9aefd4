/* thaw eval. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/utf8.h"
#include "tools/cli/relay.h"
#include "tools/common/command.h"
#include "tools/common/output.h"
#include "tools/common/signals.h"

#define CODE_LIMIT (64 << 20)
/* What one form costs in the result beside its bytes, so that empty ones add up too. */
#define FORM_OVERHEAD 1024
#define MAX_SAVED_FORMS 1000

struct eval_state {
    const char *context_name;
    const char *language;
    const char *save_dir;
    bool restart;
};
#define OWN(member) struct eval_state, member

static const struct flag eval_options[] = {
    {"--context", "NAME", "use the interpreter of this name, started on first use",
     AS_TEXT(OWN(context_name))},
    {"--language", "NAME", "python (the default), bash or javascript", AS_TEXT(OWN(language))},
    {"--restart", NULL, "start with a new interpreter, and no variables", AS_SWITCH(OWN(restart))},
    {"-o, --output", "DIR", "save figures, HTML and other rich results there",
     AS_TEXT(OWN(save_dir))},
    {0},
};

struct cell {
    thaw_eval *eval;
    thaw_eval_event event;
    struct output output;
    json_t *forms; /* of the object that is arriving */
    uint32_t item;
    unsigned saved;
    unsigned file_number;
    bool hinted;
};

static const char *extension_for(const char *mime)
{
    static const char *const known[][2] = {
        {"image/png", "png"},       {"image/jpeg", "jpg"},        {"image/svg+xml", "svg"},
        {"text/html", "html"},      {"text/markdown", "md"},      {"text/latex", "tex"},
        {"application/pdf", "pdf"}, {"application/json", "json"},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strcmp(mime, known[i][0]) == 0)
            return known[i][1];
    }
    return "bin";
}

/* The guest has no say in the file's name, and no file that is there is replaced. */
static int32_t save_form(struct invocation *cli, struct cell *cell, thaw_error *error)
{
    struct eval_state *own = cli->own;
    const thaw_eval_event *form = &cell->event;
    if (++cell->saved > MAX_SAVED_FORMS)
        return fail(error, THAW_E_LIMIT, "the cell has over %d rich results", MAX_SAVED_FORMS);
    if (mkdir(own->save_dir, 0777) != 0 && errno != EEXIST)
        return fail_system(error, "cannot make %s", own->save_dir);
    char path[PATH_MAX];
    FILE *file;
    do {
        snprintf(path, sizeof path, "%s/result-%u.%s", own->save_dir, ++cell->file_number,
                 extension_for(form->mime));
        file = fopen(path, "wxe");
    } while (!file && errno == EEXIST);
    bool written = file && fwrite(form->data, 1, form->length, file) == form->length;
    if (!file || fclose(file) != 0 || !written)
        return fail_system(error, "cannot write %s", path);
    notice(cli, "saved %s", path);
    return THAW_OK;
}

static void record_form(struct invocation *cli, struct cell *cell)
{
    const thaw_eval_event *form = &cell->event;
    if (!output_count(&cell->output, form->length + FORM_OVERHEAD))
        return;
    if (!cell->forms || form->item != cell->item) {
        cell->item = form->item;
        cell->forms = allocated(json_object());
        if (form->type == THAW_EVAL_VALUE)
            json_object_set_new(cli->result, "value", cell->forms);
        else
            json_array_append_new(json_object_get(cli->result, "displays"), cell->forms);
    }
    bool is_text = starts_with(form->mime, "text/") || strstr(form->mime, "json") ||
                   strstr(form->mime, "+xml");
    json_object_set_new(cell->forms, form->mime,
                        (is_text ? json_from_bytes : json_base64)(form->data, form->length));
}

static int32_t print_line(struct cell *cell, int fd, thaw_error *error)
{
    const thaw_eval_event *event = &cell->event;
    TRY(output_write(&cell->output, fd, event->data, event->length, error));
    bool has_newline = event->length && event->data[event->length - 1] == '\n';
    return output_write(&cell->output, fd, "\n", !has_newline, error);
}

static int32_t show_form(struct invocation *cli, struct cell *cell, thaw_error *error)
{
    struct eval_state *own = cli->own;
    if (cli->json)
        record_form(cli, cell);
    if (strcmp(cell->event.mime, "text/plain") == 0)
        return cli->json ? THAW_OK : print_line(cell, STDOUT_FILENO, error);
    if (own->save_dir)
        return save_form(cli, cell, error);
    if (!cli->json && !cell->hinted)
        notice(cli, "there is also %.40s, which --output DIR would save", cell->event.mime);
    cell->hinted = true;
    return THAW_OK;
}

static int32_t show_event(struct invocation *cli, struct cell *cell, thaw_error *error)
{
    const thaw_eval_event *event = &cell->event;
    switch (event->type) {
    case THAW_EVAL_STDOUT:
        return output_write(&cell->output, STDOUT_FILENO, event->data, event->length, error);
    case THAW_EVAL_STDERR:
        return output_write(&cell->output, STDERR_FILENO, event->data, event->length, error);
    case THAW_EVAL_VALUE:
    case THAW_EVAL_DISPLAY:
        return show_form(cli, cell, error);
    case THAW_EVAL_EXCEPTION:
        json_object_set_new(cli->result, "exception",
                            json_pack("{s:o, s:o, s:o}", "name", json_from_text(event->name),
                                      "message", json_from_text(event->message), "traceback",
                                      json_from_bytes(event->data, event->length)));
        return cli->json ? THAW_OK : print_line(cell, STDERR_FILENO, error);
    default:
        return THAW_OK;
    }
}

static void interrupt_cell(void *context, int number)
{
    if (number != SIGWINCH)
        thaw_eval_interrupt(context, NULL);
}

static int32_t follow_cell(struct invocation *cli, struct cell *cell, thaw_error *error)
{
    while (cell->event.type != THAW_EVAL_ENDED && output_goes_on(&cell->output)) {
        int32_t code = thaw_eval_read(cell->eval, 0, &cell->event, error);
        if (code == THAW_E_TIMEOUT)
            poll_or_signal(&(struct pollfd){thaw_eval_fd(cell->eval), POLLIN, 0}, 1,
                           thaw_eval_poll_ms(cell->eval));
        else
            TRY(code == THAW_OK ? show_event(cli, cell, error) : code);
    }
    return THAW_OK;
}

static void report_cell_end(struct invocation *cli, const struct cell *cell)
{
    const thaw_eval_event *ended = &cell->event;
    uint32_t end = ended->type == THAW_EVAL_ENDED ? ended->end : THAW_CELL_INTERRUPTED;
    cli->status = end == THAW_CELL_OK ? 0 : STATUS_FAILED;
    if (end == THAW_CELL_INTERRUPTED)
        cli->status = STATUS_SIGNALED + (cell->output.abandoned ? cell->output.abandoned : SIGINT);
    if (end == THAW_CELL_TIMEOUT) {
        cli->status = STATUS_TIMEOUT;
        notice(cli, "the code timed out; its variables are kept");
    }
    if (end == THAW_CELL_CRASHED)
        notice(cli, "the interpreter ended, and its variables are gone: %.*s", (int)ended->length,
               (const char *)ended->data);
    if (cell->output.over_limit)
        notice(cli, "the code was interrupted for too much output; --max-output sets the limit");
    json_object_set_new(cli->result, "status", json_integer(cli->status));
    json_object_set_new(cli->result, "end", json_string(cell_end_name(end)));
}

static int32_t run_cell(struct invocation *cli, const char *code, thaw_error *error)
{
    struct eval_state *own = cli->own;
    thaw_eval_options options = {
        .size = sizeof options,
        .code = code,
        .context = own->context_name,
        .language = own->language,
        .workdir = cli->workdir,
        .env = cli->env.words,
        .timeout_ms = cli->timeout_ms,
    };
    struct cell cell = {.event.size = sizeof cell.event,
                        .output = {.cli = cli, .on_signal = interrupt_cell}};
    json_object_update_new(cli->result,
                           json_pack("{s:n, s:[], s:n}", "value", "displays", "exception"));
    TRY(catch_signals(error));
    TRY(thaw_eval_start(cli->sandbox, &options, &cell.eval, error));
    cell.output.context = cell.eval;
    int32_t outcome = follow_cell(cli, &cell, error);
    if (outcome == THAW_OK)
        report_cell_end(cli, &cell);
    output_record(&cell.output);
    if (cell.event.type != THAW_EVAL_ENDED)
        stop_cell(cell.eval);
    thaw_eval_close(cell.eval);
    if (cli->json)
        record_usage(cli, NULL);
    return outcome;
}

static int32_t read_code(struct buffer *code, thaw_error *error)
{
    char piece[BUFSIZ];
    size_t length;
    do {
        length = fread(piece, 1, sizeof piece, stdin);
        if (memchr(piece, '\0', length))
            return fail_invalid(error, "the code on stdin holds a NUL byte; it must be UTF-8 text");
        buffer_add(code, piece, length);
        if (code->length > CODE_LIMIT)
            return fail_invalid(error, "the code on stdin is over %s", size_text(CODE_LIMIT).text);
    } while (length == sizeof piece);
    return ferror(stdin) ? fail_system(error, "cannot read stdin") : THAW_OK;
}

static int32_t eval(struct invocation *cli, thaw_error *error)
{
    struct eval_state *own = cli->own;
    AUTO_BUFFER struct buffer piped = {0};
    const char *code = cli->operands.words[1];
    if (!code || strcmp(code, "-") == 0) {
        TRY(read_code(&piped, error));
        code = buffer_text(&piped);
    }
    code += utf8_bom_length(code, strlen(code));

    TRY(open_sandbox(cli, error));
    if (own->restart) {
        int32_t outcome =
            thaw_eval_forget(cli->sandbox, own->context_name, GUEST_TIMEOUT_MS, error);
        TRY(outcome == THAW_E_NOT_FOUND ? THAW_OK : outcome);
    }
    return run_cell(cli, code, error);
}

static int32_t check_eval(struct invocation *cli, thaw_error *error)
{
    struct eval_state *own = cli->own;
    struct stat folder;
    if (!cli->operands.words[1] && isatty(STDIN_FILENO))
        return fail_invalid(error, "no code to run: give it as an argument, or - to type it");
    if (own->save_dir && stat(own->save_dir, &folder) == 0 && !S_ISDIR(folder.st_mode))
        return fail_invalid(error, "--output: %s is not a directory", own->save_dir);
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
    OWN_STATE(struct eval_state, 0),
    .run = eval,
};
