/* What a tool tells the model: text of bounded length, and a few images. */
#ifndef TOOLS_MCP_REPLY_H
#define TOOLS_MCP_REPLY_H

#include "tools/common/text.h"

#define MAX_IMAGE_BYTES (3 << 20)

/* Zero all but the limit to start. */
struct reply {
    uint64_t limit;           /* the most text, not counting notes */
    struct buffer head, tail; /* of the text; what lay between them is cut */
    uint64_t length;
    struct buffer notes; /* thaw's own words, which follow the text and are never cut */
    json_t *images;
    unsigned images_left_out;
    bool is_error;
};

void reply_add(struct reply *reply, const void *text, size_t length);
void reply_add_line(struct reply *reply, const void *text, size_t length);
void reply_add_image(struct reply *reply, const char *mime, const void *data, size_t length);
__attribute__((format(printf, 2, 3))) void reply_note(struct reply *reply, const char *format, ...);

/* Turns the reply into MCP content, and frees it. */
json_t *reply_finish(struct reply *reply);

#endif
