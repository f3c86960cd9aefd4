/* Sizes and times as people type them. No libc number parser is used, since those obey the locale.
 */
#include <string.h>

#include "base/error.h"
#include "base/util.h"

#define BLANKS " \t\r\n"
#define MAX_FRACTION_SCALE 1000000000000000000ULL

#define SECOND 1000ULL
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

struct unit {
    uint64_t factor;
    const char *spellings[6]; /* lower case; "" lets the unit be left out */
};

static const struct unit size_units[] = {
    {1, {"", "b", "byte", "bytes"}}, {KIB, {"k", "kb", "ki", "kib"}},
    {MIB, {"m", "mb", "mi", "mib"}}, {GIB, {"g", "gb", "gi", "gib"}},
    {TIB, {"t", "tb", "ti", "tib"}}, {0},
};

static const struct unit time_units[] = {
    {1, {"ms", "msec", "millisecond", "milliseconds"}},
    {SECOND, {"", "s", "sec", "secs", "second", "seconds"}},
    {MINUTE, {"m", "min", "mins", "minute", "minutes"}},
    {HOUR, {"h", "hr", "hrs", "hour", "hours"}},
    {DAY, {"d", "day", "days"}},
    {0},
};

/* Wide enough for any 64-bit number times any unit. */
typedef unsigned __int128 wide;

/* A number with its unit. */
struct term {
    wide value; /* rounded up, so that a tiny limit never turns into none */
    uint64_t factor;
    bool exact;
    bool bare;
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static bool spells(const char *letters, size_t length, const char *spelling)
{
    if (!spelling || strlen(spelling) != length)
        return false;
    for (size_t i = 0; i < length; i++) {
        if (letters[i] != spelling[i] && letters[i] != spelling[i] - 'a' + 'A')
            return false;
    }
    return true;
}

static uint64_t find_factor(const struct unit *units, const char *letters, size_t length)
{
    for (const struct unit *unit = units; unit->factor; unit++) {
        for (size_t i = 0; i < COUNT_OF(unit->spellings); i++) {
            if (spells(letters, length, unit->spellings[i]))
                return unit->factor;
        }
    }
    return 0;
}

/* Reads one term and the blanks around it, and moves `cursor` past them. */
static bool read_term(const char **cursor, const struct unit *units, struct term *term)
{
    const char *at = *cursor + strspn(*cursor, BLANKS);
    if (!is_digit(at[0]) && !(at[0] == '.' && is_digit(at[1])))
        return false;

    wide whole = 0, fraction = 0, scale = 1;
    for (; is_digit(*at); at++)
        whole = MIN(whole * 10 + (wide)(*at - '0'), (wide)UINT64_MAX + 1);
    if (*at == '.') {
        for (at++; is_digit(*at); at++) {
            if (scale < MAX_FRACTION_SCALE) {
                fraction = fraction * 10 + (wide)(*at - '0');
                scale *= 10;
            } else if (*at != '0' && fraction == 0) {
                fraction = 1;
            }
        }
    }

    at += strspn(at, BLANKS);
    size_t length = 0;
    while (is_letter(at[length]))
        length++;
    term->factor = find_factor(units, at, length);
    term->value = whole * term->factor + (fraction * term->factor + scale - 1) / scale;
    term->exact = fraction * term->factor % scale == 0;
    term->bare = length == 0;
    *cursor = at + length + strspn(at + length, BLANKS);
    return term->factor != 0;
}

static int32_t refuse(const char *text, const char *problem, thaw_error *error)
{
    /* A comma is a decimal point to some and a thousands separator to others. */
    const char *hint = strchr(text, ',') ? " (use '.' for decimals, and no separators)" : "";
    int length = (int)MIN(strcspn(text, "\r\n"), 64);
    return fail_invalid(error, "'%.*s' %s%s", length, text, problem, hint);
}

int32_t thaw_parse_size(const char *text, uint64_t *bytes, thaw_error *error)
{
    if (!text || !bytes)
        return fail_invalid(error, "thaw_parse_size needs a text and a result");
    const char *rest = text;
    struct term term;
    if (!read_term(&rest, size_units, &term) || *rest)
        return refuse(text, "is not a size, such as 512M or 1.5G", error);
    if (term.factor == 1 && !term.exact)
        return refuse(text, "is not a whole number of bytes; add a unit, such as M or G", error);
    if (term.value > UINT64_MAX)
        return refuse(text, "is too large a size", error);
    *bytes = (uint64_t)term.value;
    return THAW_OK;
}

int32_t thaw_parse_duration(const char *text, uint64_t *milliseconds, thaw_error *error)
{
    if (!text || !milliseconds)
        return fail_invalid(error, "thaw_parse_duration needs a text and a result");
    const char *rest = text;
    uint64_t previous_factor = 0;
    wide total = 0;
    /* In "1h30m" the units must fall, and each is spelled out: "1h30" could mean either. */
    do {
        struct term term;
        bool readable = read_term(&rest, time_units, &term);
        if (!readable || (term.bare && (*rest || previous_factor)) ||
            (previous_factor && term.factor >= previous_factor))
            return refuse(text, "is not a time, such as 30s, 2m or 250ms", error);
        previous_factor = term.factor;
        total += term.value;
    } while (*rest);
    /* The result must also fit a signed timeout_ms. */
    if (total > INT64_MAX)
        return refuse(text, "is too long a time", error);
    *milliseconds = (uint64_t)total;
    return THAW_OK;
}
