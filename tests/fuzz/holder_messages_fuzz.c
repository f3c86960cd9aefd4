/* A holder's messages: whatever can be read is written and read again as the same. */
#include <sys/socket.h>

#include "base/io.h"
#include "base/util.h"
#include "tests/support/fuzz.h"
#include "tests/support/fuzz_input.h"
#include "tests/support/require.h"
#include "wire/holder.h"

/* So that all of a message fits a socket's buffer, also after its paths have grown. */
#define INPUT_MAX 2048
#define OUTPUT_MAX (192 * KIB)

static bool read_message(const struct buffer *bytes, struct holder_inbox *inbox,
                         struct holder_message *message)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    AUTO_CLOSE int reading = ends[0], writing = ends[1];
    REQUIRE(io_send_all(writing, bytes->data, bytes->length, 0));
    close_fd(&writing);
    return holder_receive(reading, inbox, message, DEADLINE_NEVER);
}

static void write_message(const struct holder_message *message, struct buffer *bytes)
{
    static char sent[OUTPUT_MAX];
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    AUTO_CLOSE int reading = ends[0], writing = ends[1];
    REQUIRE(holder_send(writing, message, 0));
    for (ssize_t length; (length = read(reading, sent, sizeof sent)) > 0;)
        buffer_add(bytes, sent, (size_t)length);
}

static bool pass_on(const struct buffer *received, struct buffer *sent)
{
    AUTO_INBOX struct holder_inbox inbox = {0};
    struct holder_message message;
    if (!read_message(received, &inbox, &message))
        return false;
    write_message(&message, sent);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUFFER struct buffer input = {0}, first = {0}, second = {0};
    buffer_add(&input, data, MIN(size, INPUT_MAX));
    if (!pass_on(&input, &first))
        return 0;
    REQUIRE(pass_on(&first, &second));
    REQUIRE(first.length == second.length && memcmp(first.data, second.data, first.length) == 0);
    return 0;
}
