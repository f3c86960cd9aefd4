/* Overwrites secrets in a stream with as many asterisks, so that no length changes. */
#ifndef GATEWAY_MASK_H
#define GATEWAY_MASK_H

#include <stdbool.h>

#include "base/buffer.h"

struct mask {
    char **needles;
    struct buffer held;   /* the end of the stream so far, while it may be the start of a needle */
    struct buffer masked; /* the same bytes, as they will go out */
};

/* Also as JSON, a URL or base64 would carry it. */
void mask_add(struct mask *mask, const char *value);

/* With `last`, nothing is held back. */
void mask_stream(struct mask *mask, const void *data, size_t length, bool last, struct buffer *out);
void mask_free(struct mask *mask);

#endif
