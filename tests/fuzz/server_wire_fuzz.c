/* The servers' own parsers. Frames must read the same however their bytes arrive. */
#include "tests/support/fuzz.h"
#include "tools/common/json_text.h"
#include "tools/server/http_reply.h"
#include "tools/server/server.h"

#define MESSAGE_MAX 1024
#define REPLY_PIECES 64

struct invocation cli;

static const struct field fields[] = {
    {.name = "text", FIELD_TEXT},       {.name = "number", FIELD_NUMBER, 1, 9},
    {.name = "list", FIELD_TEXT_LIST},  {.name = "map", FIELD_TEXT_MAP},
    {.name = "none", FIELD_ONLY_EMPTY}, {0},
};

static void require(bool condition)
{
    if (!condition)
        abort();
}

static json_t *read_frames(const uint8_t *data, size_t size, size_t piece)
{
    AUTO_BUFFER struct buffer input = {0};
    json_t *messages = json_array(), *message;
    thaw_error error;
    for (size_t at = 0; at < size; at += piece) {
        buffer_add(&input, data + at, MIN(piece, size - at));
        size_t used = 0;
        do {
            message = NULL;
            if (take_frame(&input, &used, MESSAGE_MAX, &message, &error) != THAW_OK)
                return messages;
            check_fields(message, fields, &error);
            json_array_append_new(messages, message);
        } while (message);
        buffer_consume(&input, used);
    }
    return messages;
}

static void try_paths(const char *text)
{
    thaw_error error;
    AUTO_FREE char *clean = clean_path(text);
    AUTO_FREE char *again = clean_path(clean);
    require(strcmp(clean, again) == 0 && !strstr(clean, "//") && !strstr(clean, "/./"));
    for (int is_whatwg = 0; is_whatwg <= 1; is_whatwg++) {
        AUTO_FREE char *name = NULL;
        if (decode_form_name(text, is_whatwg, &name, &error) == THAW_OK && !strpbrk(text, "%\\"))
            require(strcmp(name, text) == 0);
    }
}

/* Whatever is read can be written and read again, and has an outline that is JSON too. */
static void try_json_text(const char *text, size_t length)
{
    struct json_outline outline = {0};
    json_outline_add(&outline, text, length);
    json_auto_t *value = json_text_load(text, length, NULL);
    if (json_is_object(value) || json_is_array(value)) {
        AUTO_BUFFER struct buffer line = {0};
        json_text_add_line(&line, value, 0);
        json_auto_t *again = json_text_load(buffer_text(&line), line.length, NULL);
        json_auto_t *top = json_text_load(buffer_text(&outline.text), outline.text.length, NULL);
        require(json_equal(value, again) && (top || length > JSON_OUTLINE_MAX));
    }
    buffer_free(&outline.text);
}

/* Gives the body as far as it is well formed. */
static json_t *read_reply(const char *head, const uint8_t *data, size_t size, size_t piece)
{
    struct http_reply reply = {0};
    AUTO_BUFFER struct buffer headers = {0};
    AUTO_BUFFER struct buffer body = {0};
    buffer_add_text(&reply.input, head);
    for (size_t at = 0; at < size; at += piece) {
        buffer_add(&reply.input, data + at, MIN(piece, size - at));
        if (!http_reply_read_head(&reply, &headers) ||
            (reply.part != HTTP_REPLY_HEAD && !http_reply_read_body(&reply, &body)))
            break;
    }
    const char *passed_on = buffer_text(&headers);
    require(!memchr(passed_on, '\r', headers.length) && !memchr(passed_on, '\n', headers.length));
    buffer_free(&reply.input);
    return json_base64(buffer_text(&body), body.length);
}

static void try_replies(const uint8_t *data, size_t size)
{
    static const char *const heads[] = {"", "HTTP/1.1 200 OK\r\n",
                                        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"};
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        json_auto_t *at_once = read_reply(heads[i], data, size, size);
        json_auto_t *in_pieces = read_reply(heads[i], data, size, 1 + size / REPLY_PIECES);
        require(json_equal(at_once, in_pieces));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *at_once = read_frames(data, size, size);
    json_auto_t *bytewise = read_frames(data, size, 1);
    require(json_equal(at_once, bytewise));

    thaw_error error;
    json_auto_t *encoded = json_base64(data, size);
    AUTO_BUFFER struct buffer bytes = {0};
    require(decode_base64(json_string_value(encoded), &bytes, &error) == THAW_OK);
    require(bytes.length == size && memcmp(buffer_text(&bytes), data, size) == 0);

    AUTO_FREE char *text = allocated(strndup(buffer_text(&bytes), size));
    json_auto_t *metadata = json_pack("{s:s, s:s}", "a b", "c", "", "");
    int64_t ms;
    decode_base64(text, &bytes, &error);
    matches_metadata(metadata, text);
    try_paths(text);
    try_replies(data, size);
    parse_port_host(text, &(uint16_t){0}, (char[ID_LENGTH + 1]){0});
    try_json_text((const char *)data, size);
    if (parse_time(text, &ms, &error) == THAW_OK)
        json_decref(json_time(ms));
    return 0;
}
