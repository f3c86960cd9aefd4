/* JSON as JavaScript and Python write it, which is more than Jansson reads. */
#ifndef TOOLS_COMMON_JSON_TEXT_H
#define TOOLS_COMMON_JSON_TEXT_H

#include "tools/common/text.h"

/*
 * Reads any value. Half a surrogate pair becomes U+FFFD, and a number that is out of Jansson's
 * range becomes a "big number": an object that holds its digits. `problem` may be NULL.
 */
json_t *json_text_load(const char *text, size_t length, json_error_t *problem);
bool is_big_number(const json_t *value);
const char *big_number_digits(const json_t *value);

/* Adds `value` and a newline to `output`, with big numbers as they came. `flags` are Jansson's. */
void json_text_add_line(struct buffer *output, const json_t *value, size_t flags);

#define JSON_OUTLINE_MAX (64 << 10)

/*
 * The top level of an object, or of each object in an array, with all that is nested left empty.
 * It gives the id of a message that is too long to keep, or malformed within. Zero it to start.
 */
struct json_outline {
    struct buffer text;
    size_t depth;
    bool is_array;
    bool in_string;
    bool is_escaped;
};

void json_outline_add(struct json_outline *outline, const char *text, size_t length);

#endif
