#include "tests/support/share_client.h"

#include <sys/socket.h>

#include "base/io.h"
#include "tests/support/require.h"

#define READ_SIZE (4 * KIB)

static void *serve_bare(void *self)
{
    struct share_client *client = self;
    AUTO_BUFFER struct buffer input = {0};
    ssize_t count;
    do {
        count = read(client->bare_stream, buffer_reserve(&input, READ_SIZE), READ_SIZE);
        input.length += (size_t)MAX(count, 0);
    } while (count > 0 && server_take(&client->bare, &input, client->bare_stream));
    close(client->bare_stream);
    return NULL;
}

static void start_server(struct share_client *client, const char *path, bool is_writable)
{
    int pair[2];
    bool is_file;
    struct share_server_setup setup = {
        .support = getenv("THAW_SUPPORT_DIR"), .host_path = path, .is_writable = is_writable};
    REQUIRE_OK(share_open_root(path, is_writable, &setup.root, &is_file, error));
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0);
    client->stream = pair[0];
    client->bare_stream = setup.stream = pair[1];
    if (client->kind == BARE) {
        REQUIRE(server_init(&client->bare, setup.root, is_writable));
        REQUIRE(pthread_create(&client->thread, NULL, serve_bare, client) == 0);
        return;
    }
    REQUIRE_OK(share_server_start(&setup, &client->jailed, DEADLINE_NEVER, error));
    close(setup.root);
    close(setup.stream);
}

void add_message(struct buffer *messages, uint32_t opcode, uint64_t node, const struct part *parts)
{
    struct fuse_in_header header = {
        .len = sizeof header, .opcode = opcode, .unique = 1, .nodeid = node};
    for (const struct part *part = parts; part && part->data; part++)
        header.len += (uint32_t)part->length;
    buffer_add(messages, &header, sizeof header);
    for (const struct part *part = parts; part && part->data; part++)
        buffer_add(messages, part->data, part->length);
}

/* Reads up to the reply, or up to the notice `last`. */
static int await_answer(struct share_client *client, int last)
{
    struct buffer *body = &client->answer;
    struct fuse_out_header header;
    while (io_receive_all(client->stream, &header, sizeof header, DEADLINE_NEVER)) {
        size_t length = header.len - sizeof header;
        buffer_free(body);
        REQUIRE(io_receive_all(client->stream, buffer_reserve(body, length + 1), length,
                               DEADLINE_NEVER));
        body->length = length;
        if (header.unique)
            return -header.error;
        if (header.error == last)
            return 0;
        if (header.error == SHARE_PAGE) {
            add_message(&client->table, SHARE_PAGE, 0, PARTS({body->data, length}));
        } else {
            buffer_add(&client->notices, &header, sizeof header);
            buffer_add(&client->notices, body->data, length);
        }
    }
    return HUNG_UP;
}

int client_ask(struct share_client *client, uint32_t opcode, uint64_t node,
               const struct part *parts)
{
    AUTO_BUFFER struct buffer message = {0};
    add_message(&message, opcode, node, parts);
    io_send_all(client->stream, message.data, message.length, DEADLINE_NEVER);
    return await_answer(client, (int)opcode >= SHARE_HELLO ? (int)opcode : 0);
}

bool client_start(struct share_client *client, const char *path, bool is_writable)
{
    AUTO_BUFFER struct buffer greeting = {0};
    struct share_hello hello = {GUEST_OWNER, GUEST_OWNER, client->overlay_since_ns};
    start_server(client, path, is_writable);
    buffer_free(&client->notices);
    add_message(&greeting, SHARE_HELLO, 0, PARTS({&hello, sizeof hello}));
    buffer_add(&greeting, client->table.data, client->table.length);
    io_send_all(client->stream, greeting.data, greeting.length, DEADLINE_NEVER);
    return client_ask(client, SHARE_READY, 0, NULL) == 0;
}

void client_stop(struct share_client *client)
{
    close_fd(&client->stream);
    share_server_stop(TAKE_POINTER(client->jailed));
    if (client->kind == BARE) {
        pthread_join(client->thread, NULL);
        server_close(&client->bare);
    }
}

/* These tests know so few files that the table has one page. */
void client_checkpoint(struct share_client *client)
{
    AUTO_BUFFER struct buffer earlier = client->table;
    client->table = (struct buffer){0};
    REQUIRE(client_ask(client, SHARE_CHECKPOINT, 0, NULL) == 0);
    if (client->table.length == 0)
        buffer_add(&client->table, earlier.data, earlier.length);
}

uint64_t client_look_up(struct share_client *client, uint64_t parent, const char *name)
{
    struct fuse_entry_out entry;
    REQUIRE(client_ask(client, FUSE_LOOKUP, parent, PARTS(TEXT(name))) == 0);
    memcpy(&entry, client->answer.data, sizeof entry);
    return entry.nodeid;
}

const char *client_read(struct share_client *client, uint64_t node)
{
    int failure = client_ask(client, FUSE_READ, node, PARTS(FIXED(read, .size = READ_SIZE)));
    return failure ? strerrorname_np(failure) : buffer_text(&client->answer);
}

int client_write(struct share_client *client, uint64_t node, const char *text)
{
    uint32_t size = (uint32_t)strlen(text);
    return client_ask(client, FUSE_WRITE, node, PARTS(FIXED(write, .size = size), {text, size}));
}

bool client_was_told(const struct share_client *client, uint64_t node, const char *name)
{
    struct fuse_out_header header;
    for (size_t offset = 0; offset < client->notices.length; offset += header.len) {
        const char *notice = (const char *)client->notices.data + offset;
        const char *body = notice + sizeof header;
        memcpy(&header, notice, sizeof header);
        if (header.error == (name ? FUSE_NOTIFY_INVAL_ENTRY : FUSE_NOTIFY_INVAL_INODE) &&
            memcmp(body, &node, sizeof node) == 0 &&
            (!name || strcmp(body + sizeof(struct fuse_notify_inval_entry_out), name) == 0))
            return true;
    }
    return false;
}
