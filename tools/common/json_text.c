#include "tools/common/json_text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "tools/common/command.h"

#define LOAD_FLAGS (JSON_ALLOW_NUL | JSON_DECODE_ANY)
#define NUMBER_CHARACTERS "0123456789+-.eE"
#define BIG_NUMBER_KEY "\001number"
#define BIG_NUMBER_START "{\"\\u0001number\":\""
#define BIG_NUMBER_END "\"}"
#define REPLACEMENT_ESCAPE "\\ufffd"
#define ESCAPE_LENGTH (sizeof REPLACEMENT_ESCAPE - 1)
/* The digit after the 'd' of a surrogate. */
#define HIGH_SURROGATE "89ab"
#define LOW_SURROGATE "cdef"

static bool is_one_of(int character, const char *set)
{
    return character && strchr(set, character);
}

static bool is_surrogate(const char *at, const char *end, const char *kind)
{
    return (size_t)(end - at) >= ESCAPE_LENGTH && at[0] == '\\' && at[1] == 'u' &&
           is_one_of(at[2], "dD") && is_one_of(tolower((uint8_t)at[3]), kind) &&
           isxdigit((uint8_t)at[4]) && isxdigit((uint8_t)at[5]);
}

/* This and mend_number copy the token at `at`, and return where it ends. */
static const char *mend_string(const char *at, const char *end, struct buffer *mended)
{
    buffer_add(mended, at++, 1);
    while (at < end && *at != '"') {
        size_t length = *at == '\\' && at + 1 < end ? 2 : 1;
        bool is_high = is_surrogate(at, end, HIGH_SURROGATE);
        if (is_high && is_surrogate(at + ESCAPE_LENGTH, end, LOW_SURROGATE)) {
            length = 2 * ESCAPE_LENGTH;
        } else if (is_high || is_surrogate(at, end, LOW_SURROGATE)) {
            buffer_add_text(mended, REPLACEMENT_ESCAPE);
            at += ESCAPE_LENGTH;
            continue;
        }
        buffer_add(mended, at, length);
        at += length;
    }
    if (at < end)
        buffer_add(mended, at++, 1);
    return at;
}

static bool is_out_of_range(const char *digits, size_t length)
{
    json_error_t problem;
    json_auto_t *number = json_loadb(digits, length, JSON_DECODE_ANY, &problem);
    return !number && json_error_code(&problem) == json_error_numeric_overflow &&
           (size_t)problem.position == length;
}

static const char *mend_number(const char *at, const char *end, struct buffer *mended)
{
    size_t length = 0;
    while (at + length < end && is_one_of(at[length], NUMBER_CHARACTERS))
        length++;
    bool is_big = is_out_of_range(at, length);
    buffer_add_text(mended, is_big ? BIG_NUMBER_START : "");
    buffer_add(mended, at, length);
    buffer_add_text(mended, is_big ? BIG_NUMBER_END : "");
    return at + length;
}

json_t *json_text_load(const char *text, size_t length, json_error_t *problem)
{
    json_t *value = json_loadb(text, length, LOAD_FLAGS, problem);
    if (value || length == 0)
        return value;
    struct buffer mended = {0};
    for (const char *at = text, *end = text + length; at < end;) {
        if (*at == '"')
            at = mend_string(at, end, &mended);
        else if (*at == '-' || isdigit((uint8_t)*at))
            at = mend_number(at, end, &mended);
        else
            buffer_add(&mended, at++, 1);
    }
    value = json_loadb(buffer_text(&mended), mended.length, LOAD_FLAGS, problem);
    buffer_free(&mended);
    return value;
}

const char *big_number_digits(const json_t *value)
{
    return json_string_value(json_object_get(value, BIG_NUMBER_KEY));
}

bool is_big_number(const json_t *value)
{
    return json_object_size(value) == 1 && big_number_digits(value);
}

void json_text_add_line(struct buffer *output, const json_t *value, size_t flags)
{
    char *text = allocated(json_dumps(value, flags | JSON_COMPACT));
    const char *rest = text;
    for (const char *start; (start = strstr(rest, BIG_NUMBER_START));) {
        const char *digits = start + strlen(BIG_NUMBER_START);
        size_t length = strspn(digits, NUMBER_CHARACTERS);
        /* The input may have had an object that merely looks like one. */
        if (strncmp(digits + length, BIG_NUMBER_END, strlen(BIG_NUMBER_END)) == 0 &&
            is_out_of_range(digits, length)) {
            buffer_add(output, rest, start - rest);
            buffer_add(output, digits, length);
            rest = digits + length + strlen(BIG_NUMBER_END);
        } else {
            buffer_add(output, rest, digits - rest);
            rest = digits;
        }
    }
    buffer_add_text(output, rest);
    buffer_add_text(output, "\n");
    free(text);
}

/* Returns the depth that `character` lies at. Brackets lie outside of what they hold. */
static size_t follow_nesting(struct json_outline *outline, char character)
{
    if (outline->is_escaped) {
        outline->is_escaped = false;
    } else if (character == '"') {
        outline->in_string = !outline->in_string;
    } else if (outline->in_string) {
        outline->is_escaped = character == '\\';
    } else if (character == '{' || character == '[') {
        outline->is_array |= outline->depth == 0 && character == '[';
        return outline->depth++;
    } else if ((character == '}' || character == ']') && outline->depth > 0) {
        outline->depth--;
    }
    return outline->depth;
}

void json_outline_add(struct json_outline *outline, const char *text, size_t length)
{
    for (size_t i = 0; i < length && outline->text.length < JSON_OUTLINE_MAX; i++) {
        size_t depth = follow_nesting(outline, text[i]);
        if (depth <= (outline->is_array ? 2 : 1))
            buffer_add(&outline->text, text + i, 1);
    }
}
