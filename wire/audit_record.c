#include "wire/audit_record.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

/* Text stops here, which leaves room for the keys and numbers that follow it. */
#define TEXT_END (RECORD_MAX - 1024)
#define SURROGATE_BITS 10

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

static void add_character(struct record *record, uint32_t character)
{
    if (character == '"' || character == '\\') {
        add(record, "\\%c", (char)character);
    } else if (character == '\n') {
        add(record, "\\n");
    } else if (character >= ' ' && character <= '~') {
        record->text[record->length++] = (char)character;
    } else if (character < UNICODE_FIRST_ASTRAL) {
        add(record, "\\u%04x", character);
    } else {
        character -= UNICODE_FIRST_ASTRAL;
        add(record, "\\u%04x\\u%04x", UNICODE_FIRST_HIGH_SURROGATE + (character >> SURROGATE_BITS),
            UNICODE_FIRST_LOW_SURROGATE + character % (1 << SURROGATE_BITS));
    }
}

static void add_string(struct record *record, const char *value)
{
    add(record, "\"");
    while (*value && record->length < TEXT_END) {
        struct utf8_character character = utf8_decode(value, strnlen(value, UTF8_BYTES_MAX));
        add_character(record, character.code);
        value += character.length;
    }
    add(record, "\"");
    record->truncated |= *value != '\0';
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
