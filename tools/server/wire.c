#include <arpa/inet.h>
#include <ctype.h>
#include <microhttpd.h>
#include <openssl/evp.h>
#include <time.h>

#include "tools/server/server.h"

#define FRAME_HEADER_SIZE 5
#define BASE64_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

int32_t parse_object(const char *bytes, size_t length, json_t **object, thaw_error *error)
{
    json_error_t problem = {0};
    json_auto_t *value = length ? json_loadb(bytes, length, 0, &problem) : allocated(json_object());
    /* Jansson's own message quotes the input, which may hold a secret. */
    if (!value)
        return fail_invalid(error, "the request is not valid JSON, or holds a NUL, at byte %d",
                            problem.position);
    if (!json_is_object(value))
        return fail_invalid(error, "the request is not a JSON object");
    *object = json_incref(value);
    return THAW_OK;
}

int32_t take_frame(const struct buffer *input, size_t *offset, uint64_t max_length,
                   json_t **message, thaw_error *error)
{
    size_t available = input->length - *offset;
    if (available < FRAME_HEADER_SIZE)
        return THAW_OK;
    const char *frame = buffer_text(input) + *offset;
    uint32_t length;
    memcpy(&length, frame + 1, sizeof length);
    length = ntohl(length);
    if (frame[0] != FRAME_MESSAGE)
        return fail_invalid(error, "a Connect frame must be a plain, uncompressed message");
    if (length > max_length)
        return fail(error, THAW_E_LIMIT, "a message may have at most %s (--max-request)",
                    size_text(max_length).text);
    if (available - FRAME_HEADER_SIZE < length)
        return THAW_OK;
    *offset += FRAME_HEADER_SIZE + (size_t)length;
    return parse_object(frame + FRAME_HEADER_SIZE, length, message, error);
}

/* Some clients decode each piece of a response on its own, which only ASCII survives. */
static char *dump_and_free(json_t *value)
{
    char *text = allocated(json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII));
    json_decref(value);
    return text;
}

void add_frame(struct buffer *output, uint8_t flags, json_t *value)
{
    AUTO_FREE char *text = dump_and_free(value);
    uint32_t length = htonl((uint32_t)strlen(text));
    buffer_add(output, &flags, sizeof flags);
    buffer_add(output, &length, sizeof length);
    buffer_add(output, text, ntohl(length));
}

void add_json_line(struct buffer *output, json_t *value)
{
    AUTO_FREE char *text = dump_and_free(value);
    buffer_add_text(output, text);
    buffer_add(output, "\n", 1);
}

int32_t decode_base64(const char *text, struct buffer *bytes, thaw_error *error)
{
    size_t digits = strspn(text, BASE64_DIGITS), padding = strspn(text + digits, "=");
    size_t length = digits + padding;
    if (text[length] || length % 4 || padding > 2)
        return fail_invalid(error, "the data is not padded base64");
    AUTO_FREE char *decoded = allocated(malloc(length + 1));
    int count = EVP_DecodeBlock((uint8_t *)decoded, (const uint8_t *)text, (int)length);
    if (count < 0)
        return fail_invalid(error, "the data is not base64");
    buffer_add(bytes, decoded, (size_t)count - padding);
    return THAW_OK;
}

json_t *json_time(int64_t ms)
{
    ms = ms < 0 ? 0 : ms;
    time_t seconds = ms / MS_PER_SECOND;
    struct tm parts;
    struct short_text date;
    strftime(date.text, sizeof date.text, "%FT%T", gmtime_r(&seconds, &parts));
    return json_sprintf("%s.%03dZ", date.text, (int)(ms % MS_PER_SECOND));
}

int32_t parse_time(const char *text, int64_t *ms, thaw_error *error)
{
    struct tm parts = {0};
    int64_t fraction = 0;
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    if (rest && *rest == '.') {
        for (int64_t unit = MS_PER_SECOND / 10; isdigit((uint8_t) * ++rest); unit /= 10)
            fraction += (*rest - '0') * unit;
    }
    rest = rest ? strptime(rest, "%z", &parts) : NULL;
    if (!rest || *rest)
        return fail_invalid(error, "'%s' is not a time such as 2025-01-31T12:00:00Z", text);
    long offset = parts.tm_gmtoff;
    *ms = (timegm(&parts) - offset) * MS_PER_SECOND + fraction;
    return THAW_OK;
}

static const char *decode_twice(char *text)
{
    for (char *plus = text; (plus = strchr(plus, '+'));)
        *plus = ' ';
    MHD_http_unescape(text);
    MHD_http_unescape(text);
    return text;
}

bool matches_metadata(const json_t *metadata, const char *query)
{
    AUTO_FREE char *copy = allocated(strdup(query));
    for (char *rest = copy; rest && *rest;) {
        char *value = strsep(&rest, "&");
        char *key = strsep(&value, "=");
        const char *found = json_string_value(json_object_get(metadata, decode_twice(key)));
        if (!found || !value || strcmp(found, decode_twice(value)) != 0)
            return false;
    }
    return true;
}

char *clean_path(const char *path)
{
    char *clean = allocated(calloc(1, strlen(path) + sizeof "."));
    bool is_absolute = *path == '/';
    char *start = stpcpy(clean, is_absolute ? "/" : ""), *end = start;
    size_t removable = 0;
    for (size_t length; *path; path += length + strspn(path + length, "/")) {
        length = strcspn(path, "/");
        bool goes_up = length == 2 && strncmp(path, "..", length) == 0;
        if (goes_up && removable) {
            end = memrchr(start, '/', end - start) ?: start;
            removable--;
        } else if (goes_up ? !is_absolute : strncmp(path, ".", length) != 0) {
            if (end > start)
                *end++ = '/';
            end = mempcpy(end, path, length);
            removable += !goes_up;
        }
    }
    if (end == clean)
        *end++ = '.';
    *end = '\0';
    return clean;
}

/* Neither SDK escapes '%' itself, so only the escapes that they write count. Otherwise -1. */
static int escaped_character(const char *at, bool is_whatwg)
{
    if (at[0] != '%' || strspn(at + 1, "0123456789ABCDEF") < 2)
        return -1;
    int character = (int)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
    if (character == '"' || character == '\r' || character == '\n')
        return character;
    return !is_whatwg && character < ' ' && character != '\033' ? character : -1;
}

int32_t decode_form_name(const char *escaped, bool is_whatwg, char **name, thaw_error *error)
{
    char *end = *name = allocated(calloc(1, strlen(escaped) + 1));
    while (*escaped) {
        int character = escaped_character(escaped, is_whatwg);
        bool is_backslash = !is_whatwg && escaped[0] == '\\';
        if (character == '\0')
            return fail_invalid(error, "a path must not hold a NUL character");
        /* libmicrohttpd has ended the name at the quote that this escapes. */
        if (is_backslash && !escaped[1])
            return fail_invalid(error, "a quote in a form's file name must be written as %%22");
        if (character > 0) {
            *end++ = (char)character;
            escaped += strlen("%22");
        } else {
            escaped += is_backslash && escaped[1] == '\\';
            *end++ = *escaped++;
        }
    }
    return THAW_OK;
}

bool parse_port_host(const char *host, uint16_t *port, char id[ID_LENGTH + 1])
{
    char *rest;
    unsigned long number = strtoul(host, &rest, 10);
    if (!isdigit((uint8_t)*host) || number == 0 || number > UINT16_MAX || *rest++ != '-' ||
        strspn(rest, "0123456789abcdefABCDEF") != ID_LENGTH || rest[ID_LENGTH] != '.')
        return false;
    for (size_t i = 0; i < ID_LENGTH; i++)
        id[i] = (char)tolower(rest[i]);
    id[ID_LENGTH] = '\0';
    *port = (uint16_t)number;
    return true;
}

static bool holds_only_strings(json_t *container)
{
    const char *key;
    json_t *member;
    json_object_foreach (container, key, member) {
        if (!json_is_string(member))
            return false;
    }
    for (size_t i = 0; i < json_array_size(container); i++) {
        if (!json_is_string(json_array_get(container, i)))
            return false;
    }
    return true;
}

static int32_t require(bool holds, const struct field *field, const char *what, thaw_error *error)
{
    return holds ? THAW_OK : fail_invalid(error, "'%s' must be %s", field->name, what);
}

static int32_t check_field(json_t *value, const struct field *field, thaw_error *error)
{
    json_int_t number = json_integer_value(value);
    bool is_empty = (json_is_array(value) && json_array_size(value) == 0) ||
                    (json_is_object(value) && json_object_size(value) == 0);
    switch (field->kind) {
    case FIELD_TEXT:
        return require(json_is_string(value), field, "a string", error);
    case FIELD_SWITCH:
        return require(json_is_boolean(value), field, "true or false", error);
    case FIELD_NUMBER:
        if (!json_is_integer(value) || number < field->min || number > field->max)
            return fail_invalid(error, "'%s' must be a whole number from %lld to %lld", field->name,
                                field->min, field->max);
        return THAW_OK;
    case FIELD_OBJECT:
        return require(json_is_object(value), field, "an object", error);
    case FIELD_LIST:
        return require(json_is_array(value), field, "a list", error);
    case FIELD_TEXT_LIST:
        return require(json_is_array(value) && holds_only_strings(value), field,
                       "a list of strings", error);
    case FIELD_TEXT_MAP:
        return require(json_is_object(value) && holds_only_strings(value), field,
                       "an object of strings", error);
    case FIELD_ONLY_TRUE:
        return require(json_is_true(value), field, "true: thaw does not support false", error);
    case FIELD_ONLY_EMPTY:
        return require(is_empty || json_is_false(value), field,
                       "left out: thaw does not support it", error);
    }
    return THAW_OK;
}

int32_t check_fields(const json_t *object, const struct field *fields, thaw_error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)object, name, value) {
        const struct field *field = fields;
        while (field->name && strcmp(field->name, name) != 0)
            field++;
        if (json_is_null(value))
            continue;
        if (!field->name)
            return fail_invalid(error, "'%s' must be left out: thaw does not support it", name);
        TRY(check_field(value, field, error));
    }
    return THAW_OK;
}
