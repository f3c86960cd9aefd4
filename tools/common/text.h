/* Untrusted bytes as JSON and as text for a terminal, and figures as people read them. */
#ifndef TOOLS_COMMON_TEXT_H
#define TOOLS_COMMON_TEXT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/buffer.h"

/* A JSON string in which U+FFFD stands for each byte that is not UTF-8. */
json_t *json_from_bytes(const void *bytes, size_t length);
json_t *json_from_text(const char *text); /* null for NULL */
json_t *json_base64(const void *bytes, size_t length);

/* Sets `key` to the text, and if that loses anything, `key`_base64 to the bytes. */
void json_set_bytes(json_t *object, const char *key, const struct buffer *buffer);

/* Prints `value` on a line of stdout, and frees it. */
void print_json(json_t *value);

/* Prints `text` with '?' for each control character and each byte that is not UTF-8. */
void print_safely(FILE *stream, const char *text);

struct short_text {
    char text[32];
};

/* "512M" or "1.5G". */
struct short_text size_text(uint64_t bytes);

/* In its largest unit, rounded down: "45s", "12m", "3h" or "2d". */
struct short_text duration_text(uint64_t milliseconds);

/* "2025-01-31 12:00", in local time. */
struct short_text date_text(int64_t seconds);

/* "drwxr-xr-x". */
struct short_text mode_text(uint32_t mode);

/* The words for THAW_END_ and THAW_CELL_ numbers. */
const char *command_end_name(uint32_t end);
const char *cell_end_name(uint32_t end);

#endif
