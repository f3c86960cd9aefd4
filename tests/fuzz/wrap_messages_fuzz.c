/* The input as a client's lines, and then as a server's. */
#include "tools/cli/wrap_messages.h"

#include "base/util.h"
#include "tests/support/fuzz.h"
#include "tests/support/require.h"
#include "tools/common/json_text.h"

static void note_call(void *context, const char *tool, const char *arguments)
{
    buffer_print(context, "%s %s\n", tool, arguments ?: "");
}

/* Returns what the server is sent, and adds the logged calls to `calls`. */
static struct buffer pass(const void *data, size_t size, struct buffer *calls)
{
    struct buffer to_server = {0};
    AUTO_BUFFER struct buffer others = {0};
    struct wrap_messages messages = {.to_server = &to_server,
                                     .to_client = &others,
                                     .to_log = &others,
                                     .on_tool_call = note_call,
                                     .context = calls};
    wrap_from_client(&messages, data, size);
    wrap_from_client(&messages, "", 0);
    wrap_from_server(&messages, data, size);
    wrap_from_server(&messages, "", 0);
    wrap_messages_clear(&messages);
    return to_server;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUFFER struct buffer logged = {0};
    AUTO_BUFFER struct buffer read_back = {0};
    AUTO_BUFFER struct buffer sent = pass(data, size, &logged);
    AUTO_BUFFER struct buffer sent_again = pass(buffer_text(&sent), sent.length, &read_back);
    REQUIRE(!memchr(buffer_text(&sent), '\r', sent.length));
    REQUIRE(sent_again.length == sent.length);
    REQUIRE(strcmp(buffer_text(&logged), buffer_text(&read_back)) == 0);
    return 0;
}
