/* Reads a fuzzer's input as a script. Past its end, everything is zero. */
#pragma once

#include <string.h>

#include "base/util.h"

struct script {
    const uint8_t *data;
    size_t length;
};

/* The next `length` bytes, or as many as are left. */
static inline struct script script_part(struct script *script, size_t length)
{
    struct script part = {.data = script->data, .length = MIN(length, script->length)};
    script->data += part.length;
    script->length -= part.length;
    return part;
}

static inline void script_fill(struct script *script, void *data, size_t length)
{
    struct script part = script_part(script, length);
    memset(data, 0, length);
    memcpy(data, part.data, part.length);
}

#define NEXT(type, script)                                                                         \
    ({                                                                                             \
        type next_value;                                                                           \
        script_fill(script, &next_value, sizeof next_value);                                       \
        next_value;                                                                                \
    })
