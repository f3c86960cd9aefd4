/* Reads HTTP/1. Whatever two servers might read in two ways is refused. */
#ifndef GATEWAY_HTTP_H
#define GATEWAY_HTTP_H

#include "base/buffer.h"
#include "wire/net_rule.h"

#define HTTP_PORT 80
#define HTTPS_PORT 443
#define HTTP_HEAD_MAX 65536
#define HTTP_HEADERS_MAX 256

enum {
    HTTP_SWITCHING_PROTOCOLS = 101,
    HTTP_OK = 200,
    HTTP_NO_CONTENT = 204,
    HTTP_REDIRECTION = 300,
    HTTP_NOT_MODIFIED = 304,
    HTTP_CLIENT_ERROR = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_METHOD_NOT_ALLOWED = 405,
    HTTP_PROXY_AUTHENTICATION_REQUIRED = 407,
    HTTP_SERVER_ERROR = 500,
    HTTP_BAD_GATEWAY = 502,
};

enum http_result {
    HTTP_MORE,
    HTTP_DONE,
    HTTP_BAD,
};

struct http_header {
    const char *name;
    const char *value;
};

struct http_body {
    enum {
        BODY_COUNTED,
        BODY_CHUNKED,
        BODY_UNTIL_CLOSE
    } framing;
    enum {
        CHUNK_SIZE,
        CHUNK_END,
        CHUNK_TRAILERS
    } line; /* which comes after the bytes that are left */
    uint64_t left;
};

struct http_head {
    const char *version;
    const char *method;    /* of a request */
    const char *authority; /* reaches up to `target` if that was a whole URL; otherwise NULL */
    const char *target;    /* of a URL, only the path and the query, which may be empty */
    unsigned status;       /* of a response */
    const char *phrase;
    struct http_header headers[HTTP_HEADERS_MAX];
    size_t count;
    struct http_body body;
    char text[HTTP_HEAD_MAX + 1];
};

enum http_guess {
    GUESS_UNSURE,
    GUESS_HTTP,
    GUESS_OTHER,
};

/* Generous, so that nothing which a lenient server takes for HTTP escapes the strict parser. */
enum http_guess http_guess_protocol(const struct buffer *start);

/* These consume a head once it is whole. */
enum http_result http_read_request(struct buffer *in, struct http_head *head);
enum http_result http_read_response(struct buffer *in, bool to_head_request,
                                    struct http_head *head);

/* Consumes what there is of a body. Adds it to `content`, unless that is NULL, without framing. */
enum http_result http_read_body(struct buffer *in, struct http_body *body, struct buffer *content);

/* The first header of that name, or NULL. */
const char *http_header(const struct http_head *head, const char *name);

/* The Host header without its port: a normalized name, or an address as thaw writes it. */
bool http_host(const struct http_head *head, char host[NET_NAME_SIZE]);

/* False if the target is a whole URL that names another host or port. */
bool http_target_is_on(const struct http_head *head, const char *host, unsigned port);

/* A whole response of the gateway's own, after which the connection closes. */
void http_write_text(struct buffer *out, unsigned status, const char *text, size_t length);
void http_write_refusal(struct buffer *out, unsigned status, const char *reason);

#endif
