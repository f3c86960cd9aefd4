#include "gateway/mask.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/memory.h"
#include "base/string_list.h"
#include "base/util.h"

/* A shorter piece of base64 would turn up by chance. */
#define ENCODED_MIN 8
#define BASE64_BYTES 3
#define BASE64_LETTERS 4

static void add_needle(struct mask *mask, const char *needle)
{
    for (char **known = mask->needles; known && *known; known++) {
        if (strcmp(*known, needle) == 0)
            return;
    }
    if (!strings_add(&mask->needles, needle))
        abort();
}

static void add_escaped(struct mask *mask, const char *value, const char *special)
{
    struct buffer escaped = {0};
    for (const char *c = value; *c; c++)
        buffer_print(&escaped, "%s%c", strchr(special, *c) ? "\\" : "", *c);
    add_needle(mask, buffer_text(&escaped));
    buffer_free(&escaped);
}

static void add_percent_encoded(struct mask *mask, const char *value)
{
    struct buffer encoded = {0};
    for (const unsigned char *c = (const unsigned char *)value; *c; c++)
        buffer_print(&encoded, isalnum(*c) || strchr("-._~", *c) ? "%c" : "%%%02X", *c);
    add_needle(mask, buffer_text(&encoded));
    buffer_free(&encoded);
}

/* The letters that depend on the value alone, when `offset` other bytes share its first group. */
static void add_base64(struct mask *mask, const char *value, size_t offset)
{
    size_t length = offset + strlen(value);
    AUTO_FREE uint8_t *shifted = allocate(length + 1);
    AUTO_FREE uint8_t *encoded = allocate(2 * length + BASE64_LETTERS + 1);
    memcpy(shifted + offset, value, strlen(value) + 1);
    EVP_EncodeBlock(encoded, shifted, length);
    size_t first = offset ? offset + 1 : 0;
    size_t end = length * BASE64_LETTERS / BASE64_BYTES;
    encoded[end] = '\0';
    if (end >= first + ENCODED_MIN)
        add_needle(mask, (const char *)encoded + first);
}

void mask_add(struct mask *mask, const char *value)
{
    add_needle(mask, value);
    add_escaped(mask, value, "\"\\");
    add_escaped(mask, value, "\"\\/");
    add_percent_encoded(mask, value);
    for (size_t offset = 0; offset < BASE64_BYTES; offset++)
        add_base64(mask, value, offset);
}

/* Searches the original, so that needles which overlap are all found. */
static void overwrite(struct mask *mask, const char *needle)
{
    size_t length = strlen(needle);
    for (size_t at = 0; at < mask->held.length; at++) {
        const uint8_t *found = memmem(mask->held.data + at, mask->held.length - at, needle, length);
        if (!found)
            return;
        at = found - mask->held.data;
        memset(mask->masked.data + at, '*', length);
    }
}

static size_t unfinished_length(const struct buffer *held, const char *needle)
{
    for (size_t length = MIN(held->length, strlen(needle) - 1); length > 0; length--) {
        const uint8_t *tail = held->data + held->length - length;
        if (*tail == (uint8_t)needle[0] && memcmp(tail, needle, length) == 0)
            return length;
    }
    return 0;
}

void mask_stream(struct mask *mask, const void *data, size_t length, bool last, struct buffer *out)
{
    buffer_add(&mask->held, data, length);
    buffer_add(&mask->masked, data, length);
    size_t keep = 0;
    for (char **needle = mask->needles; needle && *needle; needle++) {
        overwrite(mask, *needle);
        size_t unfinished = last ? 0 : unfinished_length(&mask->held, *needle);
        keep = MAX(keep, unfinished);
    }
    size_t ready = mask->held.length - keep;
    buffer_add(out, mask->masked.data, ready);
    buffer_consume(&mask->held, ready);
    buffer_consume(&mask->masked, ready);
}

void mask_free(struct mask *mask)
{
    strings_free(mask->needles);
    mask->needles = NULL;
    buffer_free(&mask->held);
    buffer_free(&mask->masked);
}
