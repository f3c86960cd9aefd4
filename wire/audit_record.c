#include "wire/audit_record.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

/* Text stops here, which leaves room for the keys and numbers that follow it. */
#define TEXT_END (RECORD_MAX - 1024)
#define REPLACEMENT_CHARACTER 0xfffd
#define FIRST_HIGH_SURROGATE 0xd800
#define FIRST_LOW_SURROGATE 0xdc00
#define LAST_SURROGATE 0xdfff
#define SURROGATE_BITS 10
#define FIRST_ASTRAL 0x10000
#define LAST_CHARACTER 0x10ffff

__attribute__((format(printf, 2, 3))) static void add(struct record *record, const char *format,
                                                      ...)
{
    size_t room = sizeof record->text - record->length;
    va_list arguments;
    va_start(arguments, format);
    size_t length = vsnprintf(record->text + record->length, room, format, arguments);
    va_end(arguments);
    record->length += length < room ? length : room - 1;
}

/* Takes one character of UTF-8, or one byte that is not part of any. */
static uint32_t next_character(const unsigned char **text)
{
    static const uint32_t smallest[] = {0, 0x80, 0x800, FIRST_ASTRAL};
    unsigned char lead = *(*text)++;
    if (lead < 0x80)
        return lead;
    if (lead < 0xc0 || lead >= 0xf8)
        return REPLACEMENT_CHARACTER;
    size_t more = 1 + (lead >= 0xe0) + (lead >= 0xf0);
    uint32_t character = lead & (0x3f >> more);
    for (size_t i = 0; i < more; i++) {
        if (((*text)[i] & 0xc0) != 0x80)
            return REPLACEMENT_CHARACTER;
        character = character << 6 | ((*text)[i] & 0x3f);
    }
    if (character < smallest[more] || character > LAST_CHARACTER ||
        (character >= FIRST_HIGH_SURROGATE && character <= LAST_SURROGATE))
        return REPLACEMENT_CHARACTER;
    *text += more;
    return character;
}

static void add_character(struct record *record, uint32_t character)
{
    if (character == '"' || character == '\\') {
        add(record, "\\%c", (char)character);
    } else if (character == '\n') {
        add(record, "\\n");
    } else if (character >= ' ' && character <= '~') {
        record->text[record->length++] = (char)character;
    } else if (character < FIRST_ASTRAL) {
        add(record, "\\u%04x", character);
    } else {
        character -= FIRST_ASTRAL;
        add(record, "\\u%04x\\u%04x", FIRST_HIGH_SURROGATE + (character >> SURROGATE_BITS),
            FIRST_LOW_SURROGATE + character % (1 << SURROGATE_BITS));
    }
}

static void add_string(struct record *record, const char *value)
{
    const unsigned char *next = (const unsigned char *)value;
    add(record, "\"");
    while (*next && record->length < TEXT_END)
        add_character(record, next_character(&next));
    add(record, "\"");
    record->truncated |= *next != '\0';
}

void record_start(struct record *record, const char *type)
{
    record->length = 0;
    record->truncated = false;
    add(record, RECORD_TYPE_PREFIX "%s\"", type);
}

void record_text(struct record *record, const char *key, const char *value)
{
    if (!value)
        return;
    add(record, ",\"%s\":", key);
    add_string(record, value);
}

void record_list(struct record *record, const char *key, const char *const *values)
{
    if (!values)
        return;
    add(record, ",\"%s\":[", key);
    size_t i = 0;
    for (; values[i] && record->length < TEXT_END; i++) {
        if (i > 0)
            add(record, ",");
        add_string(record, values[i]);
    }
    add(record, "]");
    record->truncated |= values[i] != NULL;
}

void record_number(struct record *record, const char *key, int64_t value)
{
    add(record, ",\"%s\":%" PRId64, key, value);
}

const char *record_finish(struct record *record)
{
    if (record->truncated)
        add(record, ",\"truncated\":true");
    record->truncated = false;
    return record->text;
}
