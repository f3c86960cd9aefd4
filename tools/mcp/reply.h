/* What a tool tells the model: text of bounded length, and a few images. */
#ifndef TOOLS_MCP_REPLY_H
#define TOOLS_MCP_REPLY_H

#include "tools/common/text.h"

#define MAX_IMAGE_BYTES (3 << 20)

/* The most text in one reply, not counting notes. */
extern uint64_t reply_limit;

/* Zero it to start. */
struct reply {
    struct byte_buffer head, tail; /* of the text; what lay between them is cut */
    uint64_t length;
    struct byte_buffer notes; /* thaw's own words, which follow the text and are never cut */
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

/* How much of `text` is left without a UTF-8 character that its end cuts in two. */
size_t whole_characters(const char *text, size_t length);

#endif
