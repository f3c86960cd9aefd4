/* UTF-8, whatever the locale. */
#ifndef BASE_UTF8_H
#define BASE_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UTF8_BYTES_MAX 4
#define UTF8_REPLACEMENT "\xef\xbf\xbd"
#define UNICODE_REPLACEMENT 0xfffd
#define UNICODE_FIRST_HIGH_SURROGATE 0xd800
#define UNICODE_FIRST_LOW_SURROGATE 0xdc00
#define UNICODE_FIRST_ASTRAL 0x10000

struct utf8_character {
    uint32_t code;
    size_t length;
    bool is_valid; /* if not, it is one byte long and has the code UNICODE_REPLACEMENT */
};

/* The first character of `text`, which may not be empty. */
struct utf8_character utf8_decode(const void *text, size_t length);

bool utf8_is_continuation(uint8_t byte);

/* How much of `text` is left without a character that its end cuts in two. */
size_t utf8_whole_length(const void *text, size_t length);

/* The length of the byte order mark that `text` starts with, or 0. */
size_t utf8_bom_length(const void *text, size_t length);

#endif
