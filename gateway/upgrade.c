#include "gateway/upgrade.h"

#include <string.h>
#include <strings.h>

#define SWITCHED "HTTP/1.1 101 "
#define WAITING_MAX 64

void upgrade_note_request(struct upgrade_watch *watch, const struct http_head *request)
{
    bool is_head = strcmp(request->method, "HEAD") == 0;
    /* Servers differ in whether "head" gets a body. */
    if (watch->waiting == WAITING_MAX || (!is_head && strcasecmp(request->method, "HEAD") == 0)) {
        watch->is_lost = true;
        return;
    }
    watch->head_requests |= (uint64_t)is_head << watch->waiting;
    watch->upgrade_requests |= (uint64_t)(http_header(request, "Upgrade") != NULL)
                               << watch->waiting;
    watch->waiting++;
}

static bool has_switched(const struct upgrade_watch *watch)
{
    return !watch->is_in_body && watch->upgrade_requests & 1 &&
           watch->seen.length >= strlen(SWITCHED) &&
           memcmp(watch->seen.data, SWITCHED, strlen(SWITCHED)) == 0;
}

static enum http_result read_head(struct upgrade_watch *watch)
{
    static struct http_head head;
    if (watch->waiting == 0)
        return watch->seen.length ? HTTP_BAD : HTTP_MORE;
    enum http_result result = http_read_response(&watch->seen, watch->head_requests & 1, &head);
    if (result != HTTP_DONE || head.status < HTTP_OK)
        return result;
    watch->waiting--;
    watch->head_requests >>= 1;
    watch->upgrade_requests >>= 1;
    watch->body = head.body;
    watch->is_in_body = true;
    return HTTP_DONE;
}

static enum http_result read_body(struct upgrade_watch *watch)
{
    enum http_result result = http_read_body(&watch->seen, &watch->body, NULL);
    watch->is_in_body = result != HTTP_DONE;
    return result;
}

bool upgrade_note_response(struct upgrade_watch *watch, const uint8_t *data, size_t length)
{
    if (watch->is_lost)
        return false;
    buffer_add(&watch->seen, data, length);
    enum http_result result = HTTP_DONE;
    while (result == HTTP_DONE) {
        if (has_switched(watch))
            return true;
        result = watch->is_in_body ? read_body(watch) : read_head(watch);
    }
    watch->is_lost = result == HTTP_BAD;
    if (watch->is_lost)
        buffer_free(&watch->seen);
    return false;
}
