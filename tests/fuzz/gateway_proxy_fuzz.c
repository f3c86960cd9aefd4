/* Both halves of a connection with a secret. The input is the guest's, a NUL, and the server's. */
#include <string.h>

#include "base/util.h"
#include "gateway/proxy.h"
#include "tests/support/fuzz.h"

#define VALUE "S3/C+R3T"

static bool holds_value(const void *data, size_t length)
{
    return length > 0 && memmem(data, length, VALUE, strlen(VALUE));
}

static void feed(struct proxy *proxy, struct buffer *side, const uint8_t *data, size_t size)
{
    size_t step = 1 + size % 97;
    for (size_t at = 0; at < size; at += step) {
        buffer_add(side, data + at, MIN(step, size - at));
        proxy_run(proxy, false);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const list[] = {"secret=K", "host=a.test", ("value=" VALUE), NULL};
    if (policy.secret_count == 0 && net_policy_parse(list, &policy, NULL) != THAW_OK)
        abort();
    struct destination to = {.name = "a.test", .port = 443};
    struct buffer buffers[4] = {{0}};
    struct proxy proxy = {.to = &to,
                          .from_guest = &buffers[0],
                          .to_server = &buffers[1],
                          .from_server = &buffers[2],
                          .to_guest = &buffers[3]};
    size_t guests = strnlen((const char *)data, size);
    feed(&proxy, proxy.from_guest, data, guests);
    if (guests < size)
        feed(&proxy, proxy.from_server, data + guests + 1, size - guests - 1);
    proxy_run(&proxy, true);

    /* In a WebSocket, only what arrives in one piece is masked. */
    if (!proxy.is_websocket && holds_value(proxy.to_guest->data, proxy.to_guest->length))
        abort();
    proxy_clear(&proxy);
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(&buffers[i]);
    return 0;
}
