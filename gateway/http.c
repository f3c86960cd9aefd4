#include "gateway/http.h"

#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "wire/net_policy.h"

#define CRLF "\r\n"
#define BLANKS " \t"
#define STATUS_DIGITS 3
#define STATUS_MIN 100
#define STATUS_MAX 999
#define LENGTH_DIGITS_MAX 15
#define CHUNK_LINE_MAX 8192
#define METHOD_MAX 32

/* Whether there are no control characters but tabs and whole CRLFs; a last CR may yet be one. */
static bool is_clean(const uint8_t *data, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (data[i] == '\r' && (i + 1 == length || data[i + 1] == '\n'))
            i++;
        else if ((data[i] < ' ' && data[i] != '\t') || data[i] == '\x7f')
            return false;
    }
    return true;
}

/* Copies out all before `end`, as a string, and consumes `end` too. */
static enum http_result take_until(struct buffer *in, const char *end, char *text, size_t max)
{
    size_t window = MIN(in->length, max);
    if (window == 0)
        return HTTP_MORE;
    const uint8_t *found = memmem(in->data, window, end, strlen(end));
    size_t length = found ? (size_t)(found - in->data) + strlen(end) : window;
    if (!is_clean(in->data, length) || (!found && window == max))
        return HTTP_BAD;
    if (!found)
        return HTTP_MORE;
    *(char *)mempcpy(text, in->data, length - strlen(end)) = '\0';
    buffer_consume(in, length);
    return HTTP_DONE;
}

static char *next_line(char **rest)
{
    char *line = strsep(rest, "\r");
    if (*rest)
        (*rest)++;
    return line;
}

static bool parse_headers(char *rest, struct http_head *head)
{
    for (head->count = 0; rest; head->count++) {
        char *value = next_line(&rest);
        const char *name = strsep(&value, ":");
        if (!value || !net_is_token(name, strlen(name)) || head->count == HTTP_HEADERS_MAX)
            return false;
        value += strspn(value, BLANKS);
        for (size_t end = strlen(value); end > 0 && strchr(BLANKS, value[end - 1]); end--)
            value[end - 1] = '\0';
        head->headers[head->count] = (struct http_header){name, value};
    }
    return true;
}

const char *http_header(const struct http_head *head, const char *name)
{
    for (size_t i = 0; i < head->count; i++) {
        if (strcasecmp(head->headers[i].name, name) == 0)
            return head->headers[i].value;
    }
    return NULL;
}

static size_t count_headers(const struct http_head *head, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < head->count; i++)
        count += strcasecmp(head->headers[i].name, name) == 0;
    return count;
}

static bool is_version(const char *text)
{
    return text && (strcmp(text, "HTTP/1.1") == 0 || strcmp(text, "HTTP/1.0") == 0);
}

/* Leaves the body as it is if no header speaks of it. */
static bool parse_framing(struct http_head *head)
{
    if (count_headers(head, "Content-Length") + count_headers(head, "Transfer-Encoding") > 1)
        return false;
    const char *coding = http_header(head, "Transfer-Encoding");
    if (coding) {
        head->body = (struct http_body){.framing = BODY_CHUNKED};
        return strcasecmp(coding, "chunked") == 0 && strcmp(head->version, "HTTP/1.1") == 0;
    }
    const char *length = http_header(head, "Content-Length");
    if (!length)
        return true;
    size_t digits = strspn(length, "0123456789");
    head->body = (struct http_body){.left = strtoull(length, NULL, 10)};
    return digits > 0 && digits <= LENGTH_DIGITS_MAX && !length[digits];
}

/* Splits a whole URL into its authority and the rest, and takes the other forms as they are. */
static bool parse_target(const char *target, struct http_head *head)
{
    static const char *const schemes[] = {"http://", "https://"};
    head->target = target;
    head->authority = NULL;
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (strncasecmp(target, schemes[i], strlen(schemes[i])) == 0) {
            head->authority = target + strlen(schemes[i]);
            head->target = head->authority + strcspn(head->authority, "/?");
        }
    }
    return (head->authority || target[0] == '/' || strcmp(target, "*") == 0) &&
           !strchr(target, '\t');
}

enum http_guess http_guess_protocol(const struct buffer *start)
{
    const char *text = buffer_text(start);
    size_t length = start->length;
    size_t at = 0;
    while (at < length && text[at] && strchr(" \t\r\n", text[at]))
        at++;
    size_t method = at;
    while (at < length && at - method < METHOD_MAX && net_is_token(text + at, 1))
        at++;
    if (at < length && text[at] != ' ' && text[at] != '\t')
        return GUESS_OTHER;
    const char *end = memchr(text + at, '\n', length - at);
    if (!end)
        return length < HTTP_HEAD_MAX ? GUESS_UNSURE : GUESS_OTHER;
    for (; text + at + strlen("HTTP/1") <= end; at++) {
        if (strncasecmp(text + at, "HTTP/1", strlen("HTTP/1")) == 0)
            return GUESS_HTTP;
    }
    return GUESS_OTHER;
}

enum http_result http_read_request(struct buffer *in, struct http_head *head)
{
    while (in->length >= strlen(CRLF) && memcmp(in->data, CRLF, strlen(CRLF)) == 0)
        buffer_consume(in, strlen(CRLF));
    enum http_result result = take_until(in, CRLF CRLF, head->text, HTTP_HEAD_MAX);
    if (result != HTTP_DONE)
        return result;
    char *rest = head->text;
    char *line = next_line(&rest);
    head->method = strsep(&line, " ");
    const char *target = strsep(&line, " ");
    head->version = line;
    head->body = (struct http_body){0};
    bool sound = is_version(head->version) && net_is_token(head->method, strlen(head->method)) &&
                 parse_target(target, head) && parse_headers(rest, head) &&
                 count_headers(head, "Host") <= 1 && parse_framing(head);
    return sound ? HTTP_DONE : HTTP_BAD;
}

enum http_result http_read_response(struct buffer *in, bool to_head_request, struct http_head *head)
{
    enum http_result result = take_until(in, CRLF CRLF, head->text, HTTP_HEAD_MAX);
    if (result != HTTP_DONE)
        return result;
    char *rest = head->text;
    char *line = next_line(&rest);
    head->version = strsep(&line, " ");
    const char *status = strsep(&line, " ");
    head->phrase = line ? line : "";
    head->body = (struct http_body){.framing = BODY_UNTIL_CLOSE};
    if (!is_version(head->version) || !status || strlen(status) != STATUS_DIGITS ||
        !net_number_parse(status, STATUS_DIGITS, STATUS_MAX, &head->status) ||
        head->status < STATUS_MIN || !parse_headers(rest, head) || !parse_framing(head))
        return HTTP_BAD;
    if (to_head_request || head->status < HTTP_OK || head->status == HTTP_NO_CONTENT ||
        head->status == HTTP_NOT_MODIFIED)
        head->body = (struct http_body){0};
    return HTTP_DONE;
}

/* HTTP_MORE while the body goes on. */
static enum http_result take_chunk_line(const char *line, struct http_body *body)
{
    if (body->line == CHUNK_TRAILERS)
        return line[0] ? HTTP_MORE : HTTP_DONE;
    if (body->line == CHUNK_END) {
        body->line = CHUNK_SIZE;
        return line[0] ? HTTP_BAD : HTTP_MORE;
    }
    size_t digits = strspn(line, "0123456789abcdefABCDEF");
    char after = line[digits + strspn(line + digits, BLANKS)];
    if (digits == 0 || digits > LENGTH_DIGITS_MAX || (after && after != ';'))
        return HTTP_BAD;
    body->left = strtoull(line, NULL, 16);
    body->line = body->left ? CHUNK_END : CHUNK_TRAILERS;
    return HTTP_MORE;
}

enum http_result http_read_body(struct buffer *in, struct http_body *body, struct buffer *content)
{
    for (;;) {
        if (body->framing == BODY_UNTIL_CLOSE)
            body->left = UINT64_MAX;
        size_t length = MIN(in->length, body->left);
        if (content)
            buffer_add(content, in->data, length);
        buffer_consume(in, length);
        body->left -= length;
        if (body->left > 0)
            return HTTP_MORE;
        if (body->framing == BODY_COUNTED)
            return HTTP_DONE;

        char line[CHUNK_LINE_MAX];
        enum http_result result = take_until(in, CRLF, line, sizeof line);
        if (result != HTTP_DONE)
            return result;
        result = take_chunk_line(line, body);
        if (result != HTTP_MORE)
            return result;
    }
}

/* "HOST", "HOST:" or "HOST:PORT". The first two leave `port` as it is. */
static bool parse_authority(const char *text, size_t length, char host[NET_NAME_SIZE],
                            unsigned *port)
{
    size_t host_length = MIN(strcspn(text, ":"), length);
    size_t port_start = MIN(host_length + 1, length);
    if (host_length >= NET_NAME_SIZE ||
        (port_start < length &&
         !net_number_parse(text + port_start, length - port_start, UINT16_MAX, port)))
        return false;
    if (net_name_normalize(text, host_length, host))
        return true;
    struct in6_addr address;
    *(char *)mempcpy(host, text, host_length) = '\0';
    return net_address_parse(host, &address);
}

bool http_host(const struct http_head *head, char host[NET_NAME_SIZE])
{
    const char *value = http_header(head, "Host");
    unsigned port;
    return value && parse_authority(value, strlen(value), host, &port);
}

bool http_target_is_on(const struct http_head *head, const char *host, unsigned port)
{
    char named_host[NET_NAME_SIZE];
    unsigned named_port = port;
    return !head->authority || (parse_authority(head->authority, head->target - head->authority,
                                                named_host, &named_port) &&
                                strcmp(named_host, host) == 0 && named_port == port);
}

void http_write_text(struct buffer *out, unsigned status, const char *text, size_t length)
{
    const char *phrase = status == HTTP_OK          ? "OK"
                         : status == HTTP_FORBIDDEN ? "Denied by thaw"
                                                    : "Bad Gateway";
    buffer_print(out,
                 "HTTP/1.1 %u %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                 "Connection: close\r\n\r\n",
                 status, phrase, length);
    buffer_add(out, text, length);
}

void http_write_refusal(struct buffer *out, unsigned status, const char *reason)
{
    struct buffer text = {0};
    buffer_print(&text, "denied by thaw: %s\n", reason);
    http_write_text(out, status, (const char *)text.data, text.length);
    buffer_free(&text);
}
