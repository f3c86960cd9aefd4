#include "tools/common/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/clock.h"
#include "base/utf8.h"
#include "tools/common/command.h"

json_t *json_from_bytes(const void *bytes, size_t length)
{
    json_t *string = json_stringn(length ? bytes : "", length);
    if (string)
        return string;
    struct buffer mended = {0};
    for (const uint8_t *at = bytes, *end = at + length; at < end;) {
        struct utf8_character character = utf8_decode(at, end - at);
        if (character.is_valid)
            buffer_add(&mended, at, character.length);
        else
            buffer_add_text(&mended, UTF8_REPLACEMENT);
        at += character.length;
    }
    string = json_stringn(buffer_text(&mended), mended.length);
    buffer_free(&mended);
    return string;
}

json_t *json_from_text(const char *text)
{
    return text ? json_from_bytes(text, strlen(text)) : json_null();
}

json_t *json_base64(const void *bytes, size_t length)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char *encoded = allocated(malloc(length / 3 * 4 + 4));
    size_t used = 0;
    for (size_t done = 0; done < length; done += 3) {
        uint8_t group[3] = {0};
        size_t count = MIN(length - done, sizeof group);
        memcpy(group, (const uint8_t *)bytes + done, count);
        uint32_t bits = group[0] << 16 | group[1] << 8 | group[2];
        for (size_t i = 0; i < 4; i++)
            encoded[used++] = i <= count ? digits[bits >> (18 - 6 * i) & 63] : '=';
    }
    json_t *string = json_stringn_nocheck(encoded, used);
    free(encoded);
    return string;
}

void json_set_bytes(json_t *object, const char *key, const struct buffer *buffer)
{
    json_t *text = json_from_bytes(buffer_text(buffer), buffer->length);
    bool lossy = json_string_length(text) != buffer->length;
    json_object_set_new(object, key, text);
    if (lossy) {
        struct short_text name;
        snprintf(name.text, sizeof name.text, "%s_base64", key);
        json_object_set_new(object, name.text, json_base64(buffer_text(buffer), buffer->length));
    }
}

void print_json(json_t *value)
{
    /* Enough digits for the microseconds of any timing, and none of the noise below them. */
    json_dumpf(value, stdout, JSON_REAL_PRECISION(10));
    putchar('\n');
    json_decref(value);
}

/* Control characters, and those that reverse the order in which text is shown. */
static bool steers_a_terminal(uint32_t character)
{
    return character < ' ' || (character >= 0x7f && character < 0xa0) ||
           (character >= 0x202a && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

void print_safely(FILE *stream, const char *text)
{
    while (*text) {
        struct utf8_character character = utf8_decode(text, strnlen(text, UTF8_BYTES_MAX));
        if (character.is_valid && !steers_a_terminal(character.code))
            fwrite(text, 1, character.length, stream);
        else
            fputc('?', stream);
        text += character.length;
    }
}

struct short_text size_text(uint64_t bytes)
{
    const char *unit = "BKMGTPE";
    double value = (double)bytes;
    for (; value >= 1024; unit++)
        value /= 1024;
    struct short_text size;
    int decimals = value < 10 && value != (int)value;
    snprintf(size.text, sizeof size.text, "%.*f%c", decimals, value, *unit);
    return size;
}

struct short_text duration_text(uint64_t milliseconds)
{
    static const struct {
        char letter;
        uint64_t per_next_unit;
    } units[] = {{'s', 60}, {'m', 60}, {'h', 24}, {'d', UINT64_MAX}};
    uint64_t count = milliseconds / MS_PER_SECOND;
    size_t unit = 0;
    while (count >= units[unit].per_next_unit)
        count /= units[unit++].per_next_unit;
    struct short_text duration;
    snprintf(duration.text, sizeof duration.text, "%" PRIu64 "%c", count, units[unit].letter);
    return duration;
}

struct short_text date_text(int64_t seconds)
{
    struct short_text date = {"-"};
    struct tm parts;
    time_t when = seconds;
    if (localtime_r(&when, &parts))
        strftime(date.text, sizeof date.text, "%Y-%m-%d %H:%M", &parts);
    return date;
}

struct short_text mode_text(uint32_t mode)
{
    struct short_text shown = {"?rwxrwxrwx"};
    shown.text[0] = "?pc?d?b?-?l?s???"[(mode & S_IFMT) / S_IFIFO];
    for (size_t i = 1; shown.text[i]; i++) {
        if (!(mode & S_IRUSR >> (i - 1)))
            shown.text[i] = '-';
    }
    for (size_t who = 0; who < 3; who++) {
        char *execute = &shown.text[3 * (who + 1)];
        if (mode & S_ISUID >> who)
            *execute = (*execute == 'x' ? "sst" : "SST")[who];
    }
    return shown;
}

const char *command_end_name(uint32_t end)
{
    static const char *const names[] = {
        [THAW_END_EXITED] = "exited",
        [THAW_END_SIGNALED] = "signaled",
        [THAW_END_TIMEOUT] = "timeout",
        [THAW_END_OUT_OF_MEMORY] = "out_of_memory",
        [THAW_END_OUTPUT_LIMIT] = "output_limit",
        [THAW_END_NOT_FOUND] = "not_found",
        [THAW_END_CANNOT_RUN] = "cannot_run",
    };
    return end >= THAW_END_EXITED && end <= THAW_END_CANNOT_RUN ? names[end] : "unknown";
}

const char *cell_end_name(uint32_t end)
{
    static const char *const names[] = {
        [THAW_CELL_OK] = "ok",
        [THAW_CELL_EXCEPTION] = "exception",
        [THAW_CELL_INTERRUPTED] = "interrupted",
        [THAW_CELL_TIMEOUT] = "timeout",
        [THAW_CELL_CRASHED] = "crashed",
    };
    return end >= THAW_CELL_OK && end <= THAW_CELL_CRASHED ? names[end] : "unknown";
}
