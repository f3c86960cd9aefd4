/*
 * The client's messages are parsed and written anew, so that no server can read one otherwise than
 * the log does. The server's are untrusted and may be huge, so only their outline is parsed.
 */
#include "tools/cli/wrap_messages.h"

#include <ctype.h>
#include <float.h>
#include <strings.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "base/util.h"
#include "tools/common/json_rpc.h"

#define BLANKS " \t\r"
#define TOO_LONG "it is above 64 MiB"
#define PROTOCOL_KEY "\"jsonrpc\""

typedef void line_handler(struct wrap_messages *messages, const struct wrap_line *line);

/* ---- JSON ---- */

/* A batch has any number of members, and any other message is its own only one. */
static size_t member_count(const json_t *message)
{
    return json_is_array(message) ? json_array_size(message) : 1;
}

static json_t *member_at(json_t *message, size_t index)
{
    return json_is_array(message) ? json_array_get(message, index) : message;
}

static bool has_method(const json_t *member, const char *method)
{
    return strcmp(json_string_value(json_object_get(member, "method")) ?: "", method) == 0;
}

/* NULL unless `member` is a request, or else unless it is a response. */
static json_t *id_of(const json_t *member, bool is_request)
{
    return (json_object_get(member, "method") != NULL) == is_request ? json_object_get(member, "id")
                                                                     : NULL;
}

static bool survives_rounding(double number, int digits)
{
    char text[2 * NUMBER_SIZE];
    snprintf(text, sizeof text, "%.*g", digits, number);
    return strtod(text, NULL) == number;
}

/* Jansson would write 0.1 as 0.10000000000000001. Its limit on depth bounds the recursion. */
static int digits_needed(json_t *value, int digits)
{
    const char *key;
    json_t *inner;
    size_t index;
    json_object_foreach (value, key, inner)
        digits = digits_needed(inner, digits);
    json_array_foreach (value, index, inner)
        digits = digits_needed(inner, digits);
    while (json_is_real(value) && !survives_rounding(json_real_value(value), digits))
        digits++;
    return digits;
}

static size_t flags_for(json_t *value)
{
    return JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits_needed(value, DBL_DIG));
}

static json_t *load_outline(const struct wrap_line *line)
{
    return json_text_load(buffer_text(&line->outline.text), line->outline.text.length, NULL);
}

/* A NULL `value` says that the request needs no answer any more. */
static void set_unanswered(struct wrap_messages *messages, const json_t *id, json_t *value)
{
    AUTO_FREE char *key = id ? json_dumps(id, JSON_ENCODE_ANY) : NULL;
    if (!messages->unanswered)
        messages->unanswered = allocated(json_object());
    if (key && value)
        json_object_set_new(messages->unanswered, key, value);
    else if (key)
        json_object_del(messages->unanswered, key);
}

/* Answers in place of the members that have an id, so that nobody waits for them. */
static void add_errors(struct buffer *out, json_t *message, bool is_request, int code,
                       const char *why)
{
    AUTO_FREE char *text = formatted("thaw did not pass a message on: %s", why);
    json_auto_t *errors = allocated(json_array());
    for (size_t i = 0; i < member_count(message); i++) {
        json_t *id = message ? id_of(member_at(message, i), is_request) : json_null();
        if (id)
            json_array_append_new(errors, json_pack("{s:s, s:O, s:{s:i, s:o}}", "jsonrpc", "2.0",
                                                    "id", id, "error", "code", code, "message",
                                                    json_from_text(text)));
    }
    if (json_array_size(errors) > 0)
        json_text_add_line(out, json_is_array(message) ? errors : json_array_get(errors, 0), 0);
}

/* ---- From the client ---- */

static void refuse_from_client(struct wrap_messages *messages, json_t *message, int code,
                               const char *why)
{
    AUTO_FREE char *printable = text_make_one_line(allocated(strdup(why)));
    buffer_print(messages->to_log, "thaw: refused a message of the client: %s\n", printable);
    add_errors(messages->to_client, message, true, code, why);
    if (message)
        add_errors(messages->to_server, message, false, code, why);
}

/* Go's parser, for one, takes "Method" for "method", and even a long s for an s. */
static bool has_lookalike_key(json_t *object)
{
    static const char *const logged[] = {"method", "params", "name", "arguments"};
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        for (size_t i = 0; i < COUNT_OF(logged); i++) {
            if (strcasecmp(key, logged[i]) == 0 && strcmp(key, logged[i]) != 0)
                return true;
        }
        for (const char *c = key; *c; c++) {
            if (!isascii(*c))
                return true;
        }
    }
    return false;
}

static const char *problem_of(json_t *member)
{
    json_t *params = json_object_get(member, "params"), *name = json_object_get(params, "name");
    json_t *method = json_object_get(member, "method");
    bool is_tool_call = has_method(member, "tools/call");
    if (!json_is_object(member) || (method && !json_is_string(method)))
        return "it is not JSON-RPC";
    if (has_lookalike_key(member) || (is_tool_call && has_lookalike_key(params)))
        return "a server might take one of its keys for another";
    if (is_tool_call &&
        (!json_is_string(name) || strlen(json_string_value(name)) != json_string_length(name)))
        return "a tool call needs the tool's name as text";
    return NULL;
}

static void note_from_client(struct wrap_messages *messages, json_t *member, size_t flags)
{
    json_t *params = json_object_get(member, "params");
    set_unanswered(messages, id_of(member, true), json_true());
    if (has_method(member, "notifications/cancelled"))
        set_unanswered(messages, json_object_get(params, "requestId"), NULL);
    if (!has_method(member, "tools/call"))
        return;
    AUTO_BUFFER struct buffer text = {0};
    json_t *arguments = json_object_get(params, "arguments");
    if (arguments) {
        json_text_add_line(&text, arguments, flags);
        text.length -= strlen("\n");
    }
    messages->on_tool_call(messages->context, json_string_value(json_object_get(params, "name")),
                           arguments ? buffer_text(&text) : NULL);
}

static void take_from_client(struct wrap_messages *messages, const struct wrap_line *line)
{
    json_error_t problem;
    bool fits = line->text.length <= WRAP_MESSAGE_MAX;
    const char *text = buffer_text(&line->text);
    size_t mark = utf8_bom_length(text, line->text.length);
    json_auto_t *message =
        fits ? json_text_load(text + mark, line->text.length - mark, &problem) : NULL;
    if (!message) {
        json_auto_t *outline = load_outline(line);
        refuse_from_client(messages, outline, fits ? RPC_PARSE_ERROR : RPC_INVALID_REQUEST,
                           fits ? problem.text : TOO_LONG);
        return;
    }
    for (size_t i = 0; i < member_count(message); i++) {
        const char *why = problem_of(member_at(message, i));
        if (why) {
            refuse_from_client(messages, message, RPC_INVALID_REQUEST, why);
            return;
        }
    }
    size_t flags = flags_for(message);
    for (size_t i = 0; i < member_count(message); i++)
        note_from_client(messages, member_at(message, i), flags);
    json_text_add_line(messages->to_server, message, flags);
}

/* ---- From the server ---- */

/* Servers print banners and logs on stdout too, at which some clients hang up. */
static bool is_protocol(const struct wrap_line *line, json_t *outline)
{
    if (line->outline.text.length < JSON_OUTLINE_MAX)
        return json_object_get(member_at(outline, 0), "jsonrpc") != NULL;
    const char *text = buffer_text(&line->text);
    char first = text[strspn(text, BLANKS)];
    return (first == '{' || first == '[') &&
           memmem(text, line->text.length, PROTOCOL_KEY, strlen(PROTOCOL_KEY));
}

static void take_from_server(struct wrap_messages *messages, const struct wrap_line *line)
{
    json_auto_t *outline = load_outline(line);
    for (size_t i = 0; i < member_count(outline); i++)
        set_unanswered(messages, id_of(member_at(outline, i), false), NULL);
    if (line->text.length <= WRAP_MESSAGE_MAX) {
        struct buffer *out = is_protocol(line, outline) ? messages->to_client : messages->to_log;
        buffer_add(out, line->text.data, line->text.length);
        buffer_add_text(out, "\n");
        return;
    }
    buffer_add_text(messages->to_log, "thaw: refused a message of the server: " TOO_LONG "\n");
    if (outline)
        add_errors(messages->to_client, outline, false, RPC_INTERNAL_ERROR, TOO_LONG);
}

/* ---- Lines ---- */

static void clear_line(struct wrap_line *line)
{
    buffer_free(&line->text);
    buffer_free(&line->outline.text);
    *line = (struct wrap_line){0};
}

static void end_line(struct wrap_messages *messages, struct wrap_line *line, line_handler *handle)
{
    if (strspn(buffer_text(&line->text), BLANKS) < line->text.length)
        handle(messages, line);
    clear_line(line);
}

static void split_lines(struct wrap_messages *messages, struct wrap_line *line,
                        line_handler *handle, const char *data, size_t length)
{
    if (length == 0)
        end_line(messages, line, handle);
    for (size_t done = 0, count; done < length; done += count + strlen("\n")) {
        const char *newline = memchr(data + done, '\n', length - done);
        count = newline ? (size_t)(newline - (data + done)) : length - done;
        if (line->text.length <= WRAP_MESSAGE_MAX)
            buffer_add(&line->text, data + done, count);
        json_outline_add(&line->outline, data + done, count);
        if (newline)
            end_line(messages, line, handle);
    }
}

void wrap_from_client(struct wrap_messages *messages, const char *data, size_t length)
{
    split_lines(messages, &messages->from_client, take_from_client, data, length);
}

void wrap_from_server(struct wrap_messages *messages, const char *data, size_t length)
{
    split_lines(messages, &messages->from_server, take_from_server, data, length);
}

bool wrap_awaits_answer(const struct wrap_messages *messages)
{
    return json_object_size(messages->unanswered) > 0;
}

void wrap_messages_clear(struct wrap_messages *messages)
{
    clear_line(&messages->from_client);
    clear_line(&messages->from_server);
    json_decref(TAKE_POINTER(messages->unanswered));
}
