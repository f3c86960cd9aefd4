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
    buffer_free(&inspector.seen);
    buffer_free(&answer);
    return passed;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Sending it in pieces must not get anything past the check. */
    for (uint16_t port = 80; port <= 81; port++) {
        if (!passes(port, data, size, size) && passes(port, data, size, 1 + size / 16))
            abort();
    }
    return 0;
}
