#include "base/utf8.h"

#include <string.h>

#include "base/util.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define LAST_SURROGATE 0xdfff
#define LAST_CODE 0x10ffff
#define CONTINUATION_BITS 6
#define CONTINUATION_MASK 0x3f
#define CONTINUATION_MARK 0x80

bool utf8_is_continuation(uint8_t byte)
{
    return (byte & ~CONTINUATION_MASK) == CONTINUATION_MARK;
}

static size_t announced_length(uint8_t lead)
{
    return 1 + (lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0);
}

struct utf8_character utf8_decode(const void *text, size_t length)
{
    static const uint32_t least_code[] = {0, 0, 0x80, 0x800, UNICODE_FIRST_ASTRAL};
    static const struct utf8_character invalid = {UNICODE_REPLACEMENT, 1, false};
    const uint8_t *bytes = text;
    size_t count = announced_length(bytes[0]);
    if (utf8_is_continuation(bytes[0]) || count > length)
        return invalid;
    uint32_t code = bytes[0] & (UINT8_MAX >> count);
    for (size_t i = 1; i < count; i++) {
        if (!utf8_is_continuation(bytes[i]))
            return invalid;
        code = code << CONTINUATION_BITS | (bytes[i] & CONTINUATION_MASK);
    }
    bool is_surrogate = code >= UNICODE_FIRST_HIGH_SURROGATE && code <= LAST_SURROGATE;
    if (code < least_code[count] || code > LAST_CODE || is_surrogate)
        return invalid;
    return (struct utf8_character){code, count, true};
}

size_t utf8_whole_length(const void *text, size_t length)
{
    for (size_t back = 1; back <= MIN(length, UTF8_BYTES_MAX - 1); back++) {
        uint8_t byte = ((const uint8_t *)text)[length - back];
        if (!utf8_is_continuation(byte))
            return announced_length(byte) > back ? length - back : length;
    }
    return length;
}

size_t utf8_bom_length(const void *text, size_t length)
{
    size_t mark = strlen(BYTE_ORDER_MARK);
    return length >= mark && memcmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0;
}
