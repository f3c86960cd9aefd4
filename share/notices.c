#include "share/notices.h"

#include <sys/stat.h>

/* FUSE_EXPIRE_ONLY and its struct, which older headers lack. Older kernels ignore the flag. */
#define EXPIRE_ONLY 1

struct entry_notice {
    uint64_t parent;
    uint32_t length;
    uint32_t flags;
};

void notice_add(struct server *server, int code, const void *fixed, size_t fixed_length,
                const void *rest, size_t rest_length)
{
    struct fuse_out_header header = {.len = (uint32_t)(sizeof header + fixed_length + rest_length),
                                     .error = code};
    buffer_add(&server->notices, &header, sizeof header);
    buffer_add(&server->notices, fixed, fixed_length);
    buffer_add(&server->notices, rest, rest_length);
}

static void invalidate_entry(struct server *server, const struct node *parent, const char *text,
                             uint32_t flags)
{
    struct entry_notice notice = {parent->id, (uint32_t)strlen(text), flags};
    notice_add(server, FUSE_NOTIFY_INVAL_ENTRY, &notice, sizeof notice, text, notice.length + 1);
}

/*
 * A task in the guest may have a reply that it has not cached yet, and an invalidation would pass
 * it by. It holds the directory's lock meanwhile, which the notice of any name waits for.
 */
static void await_lookups_in(struct server *server, const struct node *directory)
{
    invalidate_entry(server, directory, ".", EXPIRE_ONLY);
}

void notice_node_changed(struct server *server, struct node *node)
{
    if (node->is_invalidated)
        return;
    node->is_invalidated = true;
    if (!LIST_EMPTY(&node->names))
        await_lookups_in(server, LIST_FIRST(&node->names)->parent);
    if (S_ISDIR(node->mode))
        await_lookups_in(server, node);
    struct fuse_notify_inval_inode_out notice = {.ino = node->id};
    notice_add(server, FUSE_NOTIFY_INVAL_INODE, &notice, sizeof notice, NULL, 0);
}

void notice_name_made(struct server *server, struct node *parent, const char *text)
{
    invalidate_entry(server, parent, text, EXPIRE_ONLY);
    notice_refresh_by(server, 0);
}

void notice_name_gone(struct server *server, struct name *name)
{
    notice_version(server, SHARE_GONE, name->node, 0);
    invalidate_entry(server, name->parent, name->text, 0);
    notice_refresh_by(server, 0);
    name_remove(&server->nodes, name);
}

void notice_version(struct server *server, int code, const struct node *node, uint64_t stamp)
{
    path_t path;
    if (server->guest.overlay_since_ns && !S_ISDIR(node->mode) && node_path(node, path) == 0)
        notice_add(server, code, &stamp, sizeof stamp, path, strlen(path) + 1);
}

void notice_refresh_by(struct server *server, deadline_t deadline)
{
    if (server->guest.overlay_since_ns)
        server->next_refresh = MIN(server->next_refresh, deadline);
}
