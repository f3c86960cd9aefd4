/* What a guest sends on a connection that is passed through: a TLS hello, HTTP or anything else. */
#include "base/util.h"
#include "gateway/inspect.h"
#include "tests/support/fuzz.h"

static bool passes(uint16_t port, const uint8_t *data, size_t size, size_t step)
{
    struct destination to = {.name = "a.test", .port = port};
    struct inspector inspector = {0};
    struct buffer answer = {0};
    bool passed = true;
    for (size_t at = 0; passed && at < size; at += step)
        passed = inspect_from_guest(&inspector, &to, data + at, MIN(step, size - at), &answer);
    if (passed != (answer.length == 0))
        abort();
    inspector_clear(&inspector);
    buffer_free(&answer);
    return passed;
}

/* The same bytes as a server's answers, to a HEAD request and a GET that asks for no upgrade. */
static void check_stays_watchful(const uint8_t *data, size_t size)
{
    static const char requests[] = "HEAD / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n";
    struct destination to = {.name = "a.test", .port = 80};
    struct inspector inspector = {0};
    inspect_from_guest(&inspector, &to, (const uint8_t *)requests, sizeof requests - 1, NULL);
    inspect_from_server(&inspector, data, size / 2);
    inspect_from_server(&inspector, data + size / 2, size - size / 2);
    if (inspector.stage == INSPECT_NOTHING)
        abort();
    inspector_clear(&inspector);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Sending it in pieces must not get anything past the check. */
    for (uint16_t port = 80; port <= 81; port++) {
        if (!passes(port, data, size, size) && passes(port, data, size, 1 + size / 16))
            abort();
    }
    check_stays_watchful(data, size);
    return 0;
}
