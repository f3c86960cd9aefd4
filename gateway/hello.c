#include "gateway/hello.h"

#include <limits.h>
#include <string.h>

#include "base/util.h"

#define HELLO_MAX (32 * KIB)
#define CLIENT_HELLO 1
#define VERSION_BYTES 2
#define RANDOM_BYTES 32
#define EXTENSION_SERVER_NAME 0
#define NAME_TYPE_HOST 0

/* Once a read has gone past the end, `overrun` stays set and further reads give nothing. */
struct reader {
    const uint8_t *data;
    size_t left;
    bool overrun;
};

static struct reader read_bytes(struct reader *reader, size_t length)
{
    if (reader->overrun || length > reader->left) {
        *reader = (struct reader){.overrun = true};
        return *reader;
    }
    struct reader part = {reader->data, length, false};
    reader->data += length;
    reader->left -= length;
    return part;
}

static size_t read_number(struct reader *reader, size_t width)
{
    struct reader bytes = read_bytes(reader, width);
    size_t number = 0;
    for (size_t i = 0; i < bytes.left; i++)
        number = number << CHAR_BIT | bytes.data[i];
    return number;
}

static struct reader read_vector(struct reader *reader, size_t length_width)
{
    return read_bytes(reader, read_number(reader, length_width));
}

static bool parse_server_name(struct reader extension, char name[NET_NAME_SIZE])
{
    struct reader list = read_vector(&extension, 2);
    size_t type = read_number(&list, 1);
    struct reader host = read_vector(&list, 2);
    return !host.overrun && type == NAME_TYPE_HOST && list.left == 0 && extension.left == 0 &&
           net_name_normalize((const char *)host.data, host.left, name);
}

static bool parse_hello(struct reader hello, char name[NET_NAME_SIZE])
{
    name[0] = '\0';
    read_bytes(&hello, VERSION_BYTES + RANDOM_BYTES);
    read_vector(&hello, 1); /* the session */
    read_vector(&hello, 2); /* the ciphers */
    read_vector(&hello, 1); /* the kinds of compression */
    if (hello.left == 0)
        return !hello.overrun;
    struct reader extensions = read_vector(&hello, 2);
    while (extensions.left > 0) {
        size_t type = read_number(&extensions, 2);
        struct reader extension = read_vector(&extensions, 2);
        /* Of two names, we might check one and the server use the other. */
        if (type == EXTENSION_SERVER_NAME && (name[0] || !parse_server_name(extension, name)))
            return false;
    }
    return !extensions.overrun && hello.left == 0;
}

enum hello_result hello_parse(const uint8_t *data, size_t length, char name[NET_NAME_SIZE])
{
    /* The message may be spread over any number of records. */
    static uint8_t joined[HELLO_MAX];
    size_t joined_length = 0;
    struct reader stream = {data, MIN(length, sizeof joined), false};
    while (stream.left > 0) {
        if (read_number(&stream, 1) != TLS_RECORD_HANDSHAKE)
            return HELLO_BAD;
        read_bytes(&stream, VERSION_BYTES);
        size_t record_length = read_number(&stream, 2);
        struct reader record = read_bytes(&stream, MIN(record_length, stream.left));
        if (record.overrun)
            break;
        memcpy(joined + joined_length, record.data, record.left);
        joined_length += record.left;

        struct reader message = {joined, joined_length, false};
        if (read_number(&message, 1) != CLIENT_HELLO && !message.overrun)
            return HELLO_BAD;
        struct reader hello = read_vector(&message, 3);
        if (!hello.overrun)
            return parse_hello(hello, name) ? HELLO_DONE : HELLO_BAD;
    }
    return length < sizeof joined ? HELLO_MORE : HELLO_BAD;
}
