#include "tools/server/http_reply.h"

#include <ctype.h>
#include <microhttpd.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"

#define VERSION_PREFIX "HTTP/1."
#define STATUS_DIGITS 3
#define STATUS_MAX 599
#define NUMBER_DIGITS_MAX 15
#define TOKEN_MARKS "!#$%&'*+-.^_`|~"

bool http_is_hop_by_hop(const char *name)
{
    static const char *const names[] = {
        "Connection", "Keep-Alive",        "Proxy-Connection", "TE",
        "Trailer",    "Transfer-Encoding", "Content-Length",   "Expect"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcasecmp(name, names[i]) == 0)
            return true;
    }
    return false;
}

/* With its empty line. 0 while that has not come. */
static size_t head_length(const struct buffer *input)
{
    for (size_t at = 1; at < MIN(input->length, HTTP_HEAD_MAX); at++) {
        size_t start = at > 1 && input->data[at - 1] == '\r' ? at - 1 : at;
        if (input->data[at] == '\n' && input->data[start - 1] == '\n')
            return at + 1;
    }
    return 0;
}

/* Without the spaces around it. */
static char *trimmed(char *text)
{
    for (size_t length = strlen(text); length > 0 && strchr(" \t\r", text[length - 1]);)
        text[--length] = '\0';
    return text + strspn(text, " \t");
}

static bool read_status(struct http_reply *reply, const char *line)
{
    if (strncmp(line, VERSION_PREFIX, strlen(VERSION_PREFIX)) != 0 || !strchr(line, ' '))
        return false;
    const char *digits = strchr(line, ' ') + 1;
    reply->status = (unsigned)strtoul(digits, NULL, DECIMAL);
    return strspn(digits, "0123456789") == STATUS_DIGITS && reply->status >= MHD_HTTP_CONTINUE &&
           reply->status <= STATUS_MAX;
}

static bool is_token(const char *name)
{
    for (const char *at = name; *at; at++) {
        if (!isalnum((uint8_t)*at) && !strchr(TOKEN_MARKS, *at))
            return false;
    }
    return *name;
}

static bool read_header(struct http_reply *reply, char *line, struct buffer *headers)
{
    const char *name = strsep(&line, ":");
    if (!line || !is_token(name) || strchr(line = trimmed(line), '\r'))
        return false;
    if (strcasecmp(name, "Transfer-Encoding") == 0) {
        reply->part = HTTP_REPLY_CHUNK_SIZE;
        return strcasecmp(line, "chunked") == 0;
    }
    if (strcasecmp(name, "Content-Length") == 0) {
        reply->length = strtoull(line, NULL, DECIMAL);
        return *line && strlen(line) <= NUMBER_DIGITS_MAX && !line[strspn(line, "0123456789")];
    }
    if (!http_is_hop_by_hop(name)) {
        buffer_add(headers, name, strlen(name) + 1);
        buffer_add(headers, line, strlen(line) + 1);
    }
    return true;
}

static bool read_lines(struct http_reply *reply, char *rest, struct buffer *headers)
{
    reply->part = HTTP_REPLY_BODY;
    reply->length = HTTP_LENGTH_UNKNOWN;
    if (!read_status(reply, strsep(&rest, "\n")))
        return false;
    for (char *line; (line = strsep(&rest, "\n")) && *trimmed(line);) {
        if (!read_header(reply, line, headers))
            return false;
    }
    if (reply->part == HTTP_REPLY_CHUNK_SIZE)
        reply->length = HTTP_LENGTH_UNKNOWN;
    reply->left = reply->length;
    return true;
}

bool http_reply_read_head(struct http_reply *reply, struct buffer *headers)
{
    for (size_t length; reply->part == HTTP_REPLY_HEAD && (length = head_length(&reply->input));) {
        AUTO_FREE char *head = allocated(strndup(buffer_text(&reply->input), length));
        buffer_consume(&reply->input, length);
        headers->length = 0;
        if (strlen(head) != length || !read_lines(reply, head, headers))
            return false;
        if (reply->status < MHD_HTTP_OK && reply->status != MHD_HTTP_SWITCHING_PROTOCOLS)
            reply->part = HTTP_REPLY_HEAD;
    }
    return reply->part != HTTP_REPLY_HEAD || reply->input.length < HTTP_HEAD_MAX;
}

static void pass_bytes(struct http_reply *reply, struct buffer *body)
{
    size_t count = MIN(reply->left, reply->input.length);
    buffer_add(body, reply->input.data, count);
    buffer_consume(&reply->input, count);
    reply->left -= count;
    if (reply->left == 0)
        reply->part = reply->part == HTTP_REPLY_BODY ? HTTP_REPLY_DONE : HTTP_REPLY_CHUNK_END;
}

/* Extensions and trailers are dropped. */
static bool read_chunk_line(struct http_reply *reply, const char *line)
{
    if (reply->part == HTTP_REPLY_CHUNK_END) {
        reply->part = HTTP_REPLY_CHUNK_SIZE;
        return line[*line == '\r'] == '\n';
    }
    size_t digits = strspn(line, "0123456789abcdefABCDEF");
    reply->left = strtoull(line, NULL, HEXADECIMAL);
    reply->part = reply->left ? HTTP_REPLY_CHUNK : HTTP_REPLY_DONE;
    return digits > 0 && digits <= NUMBER_DIGITS_MAX && strchr("; \t\r\n", line[digits]);
}

bool http_reply_read_body(struct http_reply *reply, struct buffer *body)
{
    struct buffer *input = &reply->input;
    while (reply->part != HTTP_REPLY_DONE && (input->length > 0 || reply->length == 0)) {
        if (reply->part == HTTP_REPLY_BODY || reply->part == HTTP_REPLY_CHUNK) {
            pass_bytes(reply, body);
            continue;
        }
        const char *line = buffer_text(input);
        const char *end = memchr(line, '\n', MIN(input->length, HTTP_HEAD_MAX));
        if (!end)
            return input->length < HTTP_HEAD_MAX;
        if (!read_chunk_line(reply, line))
            return false;
        buffer_consume(input, (size_t)(end + 1 - line));
    }
    return true;
}
