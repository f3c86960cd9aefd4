/* Reads the HTTP/1 response of a server in a sandbox, which is not to be trusted. */
#ifndef TOOLS_SERVER_HTTP_REPLY_H
#define TOOLS_SERVER_HTTP_REPLY_H

#include "base/buffer.h"

#define HTTP_HEAD_MAX (64 << 10)
#define HTTP_LENGTH_UNKNOWN UINT64_MAX

enum http_reply_part {
    HTTP_REPLY_HEAD,
    HTTP_REPLY_BODY,
    HTTP_REPLY_CHUNK_SIZE,
    HTTP_REPLY_CHUNK,
    HTTP_REPLY_CHUNK_END,
    HTTP_REPLY_DONE,
};

/* Zero it to start, and add what arrives to `input`. */
struct http_reply {
    struct buffer input;
    enum http_reply_part part;
    unsigned status;
    uint64_t length; /* as the head gives it */
    uint64_t left;   /* of the body, or of a chunk */
};

/* Whether a header is about one connection, and so is not passed on. */
bool http_is_hop_by_hop(const char *name);

/*
 * Each takes what it can from `input`, and is false if that is malformed. The first passes over
 * interim responses, and adds each header's name and value to `headers`, both with their NULs.
 */
bool http_reply_read_head(struct http_reply *reply, struct buffer *headers);
bool http_reply_read_body(struct http_reply *reply, struct buffer *body);

#endif
