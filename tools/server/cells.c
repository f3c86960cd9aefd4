/* run_code: a cell's events as lines of JSON. A client that leaves interrupts its cell. */
#include "base/utf8.h"
#include "tools/common/json_text.h"
#include "tools/server/request.h"

#define RESULT_MAX (128 * MIB)
#define FORM_OVERHEAD 4096

struct cell {
    thaw_eval *eval;
    /* The start of a character that the next piece of stdout or of stderr will complete. */
    struct buffer out;
    struct buffer err;
    /* The forms of one object come one by one, but go out together. */
    json_t *result;
    uint32_t item;
    uint64_t result_bytes;
};

static const struct form {
    const char *mime;
    const char *key;
    bool is_binary;
} forms[] = {
    {"text/plain", "text", false},
    {"text/html", "html", false},
    {"text/markdown", "markdown", false},
    {"text/latex", "latex", false},
    {"image/svg+xml", "svg", false},
    {"application/javascript", "javascript", false},
    {"application/json", "json", false},
    {"application/vnd.thaw.table+json", "data", false},
    {"application/vnd.thaw.chart+json", "chart", false},
    {"image/png", "png", true},
    {"image/jpeg", "jpeg", true},
    {"application/pdf", "pdf", true},
    {0},
};

static void free_cell(struct request *request)
{
    struct cell *cell = request->state;
    thaw_eval_close(cell->eval);
    buffer_free(&cell->out);
    buffer_free(&cell->err);
    json_decref(cell->result);
    free(cell);
}

int32_t start_cell(struct request *request, thaw_error *error)
{
    static const struct field fields[] = {
        {.name = "code", FIELD_TEXT},
        {.name = "context_id", FIELD_TEXT},
        {.name = "language", FIELD_TEXT},
        {.name = "env_vars", FIELD_TEXT_MAP},
        {0},
    };
    const json_t *body = request->body;
    thaw_eval_options options = {
        .size = sizeof options, .flags = THAW_EVAL_DATA_FORMS, .code = text_of(body, "code") ?: ""};
    json_auto_t *variables = NULL;
    AUTO_FREE char *workdir = NULL;
    TRY(check_fields(body, fields, error));
    TRY(find_context(request, text_of(body, "context_id"), &options, &workdir, error));
    TRY(read_variables(json_object_get(body, "env_vars"), &variables, error));
    AUTO_FREE const char **env = string_list(variables);
    options.env = env;
    options.workdir = workdir;

    struct cell *cell = request->state = allocate(sizeof *cell);
    request->release = free_cell;
    return thaw_eval_start(request->sandbox, &options, &cell->eval, error);
}

static void send_text(struct request *request, const char *type, struct buffer *text, size_t length)
{
    if (length == 0)
        return;
    add_json_line(&request->output, json_pack("{s:s, s:o, s:I}", "type", type, "text",
                                              json_from_bytes(buffer_text(text), length),
                                              "timestamp", (json_int_t)wall_ms() * NS_PER_MS));
    buffer_consume(text, length);
}

static void add_text(struct request *request, const char *type, struct buffer *text,
                     const thaw_eval_event *event)
{
    buffer_add(text, event->data, event->length);
    send_text(request, type, text, utf8_whole_length(buffer_text(text), text->length));
}

static void send_error(struct request *request, const char *name, json_t *value, json_t *traceback)
{
    add_json_line(&request->output,
                  json_pack("{s:s, s:o, s:o, s:o}", "type", "error", "name", json_from_text(name),
                            "value", value, "traceback", traceback));
}

/* E2B takes the quotes off a string's text. */
static bool is_quoted(const thaw_eval_event *text)
{
    return text->length >= 2 && (text->data[0] == '\'' || text->data[0] == '"') &&
           text->data[text->length - 1] == text->data[0];
}

static int32_t add_form(struct cell *cell, const thaw_eval_event *event, thaw_error *error)
{
    if (!cell->result) {
        cell->result = json_pack("{s:s, s:b, s:{}}", "type", "result", "is_main_result",
                                 event->type == THAW_EVAL_VALUE, "extra");
        cell->item = event->item;
        cell->result_bytes = 0;
    }
    cell->result_bytes += event->length + strlen(event->mime) + FORM_OVERHEAD;
    if (cell->result_bytes > RESULT_MAX)
        return fail(error, THAW_E_LIMIT, "a result is too large");

    const struct form *form = forms;
    while (form->mime && strcmp(form->mime, event->mime) != 0)
        form++;
    json_t *value = form->is_binary ? json_base64(event->data, event->length) : NULL;
    if (form == forms && is_quoted(event))
        value = json_from_bytes(event->data + 1, event->length - 2);
    if (strstr(event->mime, "json") && event->length)
        value = json_text_load((const char *)event->data, event->length, NULL);
    json_object_set_new(form->key ? cell->result : json_object_get(cell->result, "extra"),
                        form->key ?: event->mime,
                        value ?: json_from_bytes(event->data, event->length));
    return THAW_OK;
}

static void finish(struct request *request, const thaw_eval_event *event)
{
    struct cell *cell = request->state;
    send_text(request, "stdout", &cell->out, cell->out.length);
    send_text(request, "stderr", &cell->err, cell->err.length);
    if (event->end == THAW_CELL_CRASHED)
        send_error(request, "InterpreterCrashed", json_from_bytes(event->data, event->length),
                   json_string(""));
    add_json_line(&request->output, json_pack("{s:s, s:I}", "type", "number_of_executions",
                                              "execution_count", (json_int_t)event->cell));
    add_json_line(&request->output, json_pack("{s:s}", "type", "end_of_execution"));
    request->is_finished = true;
}

/* No keepalive: one SDK takes its timeout from the silence. */
static int32_t wait_for_cell(struct request *request, thaw_error *error)
{
    const struct cell *cell = request->state;
    int32_t status = request_wait(request, thaw_eval_fd(cell->eval), -1, GUEST_TIMEOUT_MS, error);
    if (status != THAW_E_TIMEOUT)
        return status;
    if (check_guest_answers(request, error) != THAW_OK) {
        send_error(request, "SandboxNotAnswering", json_from_text(error->message), json_string(""));
        request->is_finished = true;
    }
    return THAW_OK;
}

int32_t relay_cell(struct request *request, thaw_error *error)
{
    struct cell *cell = request->state;
    thaw_eval_event event = {.size = sizeof event};
    int32_t status = thaw_eval_read(cell->eval, 0, &event, error);
    if (status == THAW_E_TIMEOUT)
        return wait_for_cell(request, error);
    TRY(status);

    bool is_form = event.type == THAW_EVAL_VALUE || event.type == THAW_EVAL_DISPLAY;
    if (cell->result && (!is_form || event.item != cell->item)) {
        json_text_add_line(&request->output, cell->result, JSON_ENSURE_ASCII);
        json_decref(cell->result);
        cell->result = NULL;
    }
    if (is_form)
        return add_form(cell, &event, error);
    if (event.type == THAW_EVAL_STDOUT)
        add_text(request, "stdout", &cell->out, &event);
    else if (event.type == THAW_EVAL_STDERR)
        add_text(request, "stderr", &cell->err, &event);
    else if (event.type == THAW_EVAL_EXCEPTION)
        send_error(request, event.name, json_from_text(event.message),
                   json_from_bytes(event.data, event.length));
    else if (event.type == THAW_EVAL_ENDED)
        finish(request, &event);
    return THAW_OK;
}
