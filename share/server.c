/* Takes the guest's messages apart, and checks them before any operation sees them. */
#include "share/server.h"

#include <sys/inotify.h>

#include "base/io.h"
#include "share/changes.h"
#include "share/notices.h"
#include "share/operations.h"
#include "share/table.h"

enum {
    HAS_NAME = 1 << 0,
    HAS_NEW_NAME = 1 << 1,
    WRITES = 1 << 2,
    HAS_NO_NODE = 1 << 3,
    HAS_NO_REPLY = 1 << 4,
};

#define FIXED(type) sizeof(struct fuse_##type##_in)

/*
 * Any other gets ENOSYS. The guest's kernel then does without opening, flushing and extended
 * attributes, and keeps locks to itself.
 */
static const struct handler {
    operation *serve;
    size_t fixed_length;
    unsigned traits;
} handlers[] = {
    [FUSE_INIT] = {serve_init, offsetof(struct fuse_init_in, flags) + sizeof(uint32_t),
                   HAS_NO_NODE},
    [FUSE_LOOKUP] = {serve_lookup, 0, HAS_NAME},
    [FUSE_FORGET] = {serve_forget, FIXED(forget), HAS_NO_REPLY},
    [FUSE_BATCH_FORGET] = {serve_batch_forget, FIXED(batch_forget), HAS_NO_NODE | HAS_NO_REPLY},
    [FUSE_GETATTR] = {serve_getattr, 0, 0},
    [FUSE_ACCESS] = {serve_access, FIXED(access), 0},
    [FUSE_READLINK] = {serve_readlink, 0, 0},
    [FUSE_READ] = {serve_read, FIXED(read), 0},
    [FUSE_READDIRPLUS] = {serve_readdirplus, FIXED(read), 0},
    [FUSE_STATFS] = {serve_statfs, 0, HAS_NO_NODE},
    [FUSE_FSYNC] = {serve_fsync, FIXED(fsync), 0},
    [FUSE_FSYNCDIR] = {serve_fsync, FIXED(fsync), 0},
    [FUSE_SETATTR] = {serve_setattr, FIXED(setattr), WRITES},
    [FUSE_WRITE] = {serve_write, FIXED(write), WRITES},
    [FUSE_FALLOCATE] = {serve_fallocate, FIXED(fallocate), WRITES},
    [FUSE_CREATE] = {serve_create, FIXED(create), WRITES | HAS_NAME},
    [FUSE_MKNOD] = {serve_mknod, FIXED(mknod), WRITES | HAS_NAME},
    [FUSE_MKDIR] = {serve_mkdir, FIXED(mkdir), WRITES | HAS_NAME},
    [FUSE_SYMLINK] = {serve_symlink, 0, WRITES | HAS_NAME},
    [FUSE_LINK] = {serve_link, FIXED(link), WRITES | HAS_NAME},
    [FUSE_UNLINK] = {serve_unlink, 0, WRITES | HAS_NAME},
    [FUSE_RMDIR] = {serve_rmdir, 0, WRITES | HAS_NAME},
    [FUSE_RENAME] = {serve_rename, FIXED(rename), WRITES | HAS_NAME | HAS_NEW_NAME},
    [FUSE_RENAME2] = {serve_rename, FIXED(rename2), WRITES | HAS_NAME | HAS_NEW_NAME},
};

bool server_init(struct server *server, int root, bool is_writable)
{
    struct stat status = {0};
    bool is_known = fstat(root, &status) == 0;
    *server = (struct server){
        .root = root,
        .is_single_file = S_ISREG(status.st_mode),
        .is_writable = is_writable,
        .root_device = status.st_dev,
        /* Without it, as when the user has too many, every directory is polled. */
        .nodes.inotify = S_ISDIR(status.st_mode) ? inotify_init1(IN_NONBLOCK | IN_CLOEXEC) : -1,
        .next_poll = DEADLINE_NEVER,
        .next_refresh = DEADLINE_NEVER,
    };
    return is_known;
}

void server_close(struct server *server)
{
    nodes_close(&server->nodes);
    close_fd(&server->root);
    buffer_free(&server->notices);
    buffer_free(&server->reply);
}

static bool send_and_empty(int stream, struct buffer *buffer)
{
    bool is_sent =
        !buffer->failed && io_send_all(stream, buffer->data, buffer->length, DEADLINE_NEVER);
    buffer_consume(buffer, buffer->length);
    return is_sent;
}

bool server_flush(struct server *server, int stream)
{
    return send_and_empty(stream, &server->notices) && send_and_empty(stream, &server->reply);
}

static int take_name(struct request *request, const char **name)
{
    const uint8_t *end = memchr(request->rest, '\0', request->rest_length);
    if (!end)
        return EINVAL;
    size_t length = (size_t)(end - request->rest);
    *name = (const char *)request->rest;
    request->rest = end + 1;
    request->rest_length -= length + 1;
    if (!name_is_plain(*name))
        return EINVAL;
    return length > NAME_MAX ? ENAMETOOLONG : 0;
}

static int check_and_serve(struct server *server, const struct handler *handler,
                           struct request *request)
{
    if (request->rest_length < handler->fixed_length)
        return EINVAL;
    memcpy(&request->init, request->rest, handler->fixed_length);
    request->rest += handler->fixed_length;
    request->rest_length -= handler->fixed_length;
    if (handler->traits & HAS_NAME)
        TRY_ERRNO(take_name(request, &request->name));
    if (handler->traits & HAS_NEW_NAME)
        TRY_ERRNO(take_name(request, &request->new_name));
    if (!request->node && !(handler->traits & HAS_NO_NODE))
        return ESTALE;
    if (!(handler->traits & WRITES))
        return handler->serve(server, request);
    if (!server->is_writable)
        return EROFS;
    changes_read_events(server, CAUSED_BY_HOST);
    int failure = handler->serve(server, request);
    changes_read_events(server, CAUSED_BY_GUEST);
    return failure;
}

static void serve_request(struct server *server, const struct fuse_in_header *header,
                          const uint8_t *body, size_t length)
{
    static const struct handler unknown;
    const struct handler *handler =
        header->opcode < COUNT_OF(handlers) ? &handlers[header->opcode] : &unknown;
    struct request request;
    memset(&request, 0, sizeof request);
    request.node = node_by_id(&server->nodes, header->nodeid);
    request.uid = header->uid;
    request.gid = header->gid;
    request.rest = body;
    request.rest_length = length;

    struct buffer *reply = &server->reply;
    struct fuse_out_header answer = {.unique = header->unique};
    buffer_add(reply, &answer, sizeof answer);
    answer.error = handler->serve ? -check_and_serve(server, handler, &request) : -ENOSYS;
    /* Whatever the guest has learnt of the node just now, it must hear of the next change. */
    struct node *node = node_by_id(&server->nodes, header->nodeid);
    if (node)
        node->is_invalidated = false;
    if (reply->failed)
        return;
    answer.len = answer.error ? sizeof answer : (uint32_t)reply->length;
    memcpy(reply->data, &answer, sizeof answer);
    reply->length = handler->traits & HAS_NO_REPLY ? 0 : answer.len;
}

static bool checkpoint(struct server *server, int stream)
{
    changes_read_events(server, CAUSED_BY_HOST);
    changes_run_timers(server);
    for (uint64_t index = 0; index < server->nodes.capacity / NODES_PER_PAGE; index++) {
        table_save_page(server, index);
        if (!server_flush(server, stream))
            return false;
    }
    notice_add(server, SHARE_CHECKPOINT, NULL, 0, NULL, 0);
    return true;
}

static void watch_root(struct server *server)
{
    AUTO_FILE struct file file = FILE_NONE;
    struct node *root = node_by_id(&server->nodes, FUSE_ROOT_ID);
    file_open(server, root, O_PATH, &file);
    directory_watch(server, root);
    /* The guest has cached nothing yet. */
    root->may_have_new_names = root->is_invalidated = false;
    buffer_free(&server->notices);
    server->next_refresh = DEADLINE_NEVER;
}

static bool begin_serving(struct server *server)
{
    bool is_new = !node_by_id(&server->nodes, FUSE_ROOT_ID);
    if (!table_finish(server))
        return false;
    server->phase = SERVING;
    if (is_new)
        watch_root(server);
    else
        changes_scan_all(server);
    changes_run_timers(server);
    notice_add(server, SHARE_READY, NULL, 0, NULL, 0);
    return true;
}

static bool serve_message(struct server *server, const struct fuse_in_header *header,
                          const uint8_t *body, int stream)
{
    size_t length = header->len - sizeof *header;
    switch (server->phase) {
    case AWAITING_HELLO:
        if (header->opcode != SHARE_HELLO || length < sizeof server->guest)
            return false;
        memcpy(&server->guest, body, sizeof server->guest);
        server->phase = AWAITING_TABLE;
        return true;
    case AWAITING_TABLE:
        if (header->opcode == SHARE_PAGE)
            return table_load_page(server, body, length);
        return header->opcode == SHARE_READY && begin_serving(server);
    default:
        if (header->opcode == SHARE_CHECKPOINT)
            return checkpoint(server, stream);
        serve_request(server, header, body, length);
        return true;
    }
}

bool server_take(struct server *server, struct buffer *input, int stream)
{
    struct fuse_in_header header;
    while (input->length >= sizeof header) {
        memcpy(&header, input->data, sizeof header);
        if (header.len < sizeof header || header.len > SHARE_MESSAGE_MAX)
            return false;
        if (header.len > input->length)
            break;
        if (!serve_message(server, &header, input->data + sizeof header, stream) ||
            !server_flush(server, stream))
            return false;
        buffer_consume(input, header.len);
    }
    return true;
}
