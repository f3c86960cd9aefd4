#include "share/changes.h"

#include <dirent.h>
#include <sys/inotify.h>

#include "base/beneath.h"
#include "share/files.h"
#include "share/notices.h"

#define POLL_INTERVAL_NS (300 * NS_PER_MS)
/* A poll of very many files is followed by a rest that is this many times as long. */
#define POLL_REST_FACTOR 4
#define READ_SIZE (16 * KIB)
/* So that a busy host cannot keep the guest's requests waiting. */
#define EVENT_READS_MAX 64
#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVE)

static void notice_new_name(struct server *server, const struct file *directory, const char *text,
                            const struct statx *status)
{
    notice_name_made(server, directory->node, text);
    /* What was moved stays usable for those who have it open. */
    struct identity identity = identity_of(server, status);
    struct node *moved = node_by_identity(&server->nodes, &identity);
    if (moved && LIST_EMPTY(&moved->names) && node_compare(server, moved, status))
        node_add_name(server, directory->node, text, moved);
}

/* Returns the node that the name still leads to, or NULL. */
static struct node *check_name(struct server *server, const struct file *directory,
                               const char *text, bool may_be_new)
{
    struct statx status;
    struct name *name = name_find(&server->nodes, directory->node, text);
    if (!name && !may_be_new)
        return NULL;
    bool exists = file_status(server, directory, text, &status) == 0;
    if (name && exists && node_compare(server, name->node, &status))
        return name->node;
    if (name) {
        /* It has lost a link, and whoever has it open can see that. */
        notice_node_changed(server, name->node);
        notice_name_gone(server, name);
    } else if (exists) {
        notice_new_name(server, directory, text, &status);
    }
    return NULL;
}

static void check_new_names(struct server *server, const struct file *directory)
{
    _Alignas(struct dirent64) char listing[READ_SIZE];
    AUTO_CLOSE int fd = open_beneath(directory->fd, ".", O_RDONLY | O_DIRECTORY, 0);
    for (ssize_t length; (length = getdents64(fd, listing, sizeof listing)) > 0;) {
        for (char *next = listing; next < listing + length;) {
            const struct dirent64 *found = (void *)next;
            if (name_is_plain(found->d_name) &&
                !name_find(&server->nodes, directory->node, found->d_name))
                check_name(server, directory, found->d_name, true);
            next += found->d_reclen;
        }
    }
}

static void scan_directory(struct server *server, struct node *node)
{
    AUTO_FILE struct file directory = FILE_NONE;
    if (node->watch < 0)
        directory_watch(server, node);
    int failure = file_open(server, node, O_PATH, &directory);
    /* One that is gone for good is watched again if a lookup should find it. */
    if (failure == ESTALE && LIST_EMPTY(&node->names) && node->watch < 0)
        node->is_polled = false;
    struct name *next;
    for (struct name *name = LIST_FIRST(&node->children); name; name = next) {
        next = LIST_NEXT(name, of_parent);
        if (failure == 0) {
            check_name(server, &directory, name->text, false);
        } else if (failure == ESTALE) {
            notice_node_changed(server, name->node);
            notice_name_gone(server, name);
        }
    }
    if (failure == 0 && node->may_have_new_names) {
        node->may_have_new_names = false;
        node_changed(&server->nodes, node);
        check_new_names(server, &directory);
    }
}

static void scan(struct server *server, bool polled_only)
{
    int64_t began_ns = clock_now_ns();
    bool goes_on = false;
    server->next_poll = DEADLINE_NEVER;
    for (uint64_t id = FUSE_ROOT_ID; id < server->nodes.capacity; id++) {
        struct node *node = node_by_id(&server->nodes, id);
        if (!node || !S_ISDIR(node->mode) || (polled_only && !node->is_polled))
            continue;
        scan_directory(server, node);
        goes_on |= node->is_polled;
    }
    int64_t now_ns = clock_now_ns();
    int64_t rest_ns = MAX(POLL_INTERVAL_NS, POLL_REST_FACTOR * (now_ns - began_ns));
    /* The scan itself may have asked for the next one. */
    goes_on |= server->next_poll != DEADLINE_NEVER;
    server->next_poll = goes_on ? now_ns + rest_ns : DEADLINE_NEVER;
}

void changes_scan_all(struct server *server)
{
    scan(server, false);
}

static void take_event(struct server *server, const struct inotify_event *event, enum cause cause)
{
    AUTO_FILE struct file directory = FILE_NONE;
    struct node *node = node_by_watch(&server->nodes, event->wd);
    if (event->mask & IN_Q_OVERFLOW)
        changes_scan_all(server);
    if (node && (event->mask & IN_IGNORED))
        node_set_watch(&server->nodes, node, -1);
    bool changes_names = event->mask & NAME_EVENTS;
    if (!node || (event->len && !changes_names && !name_find(&server->nodes, node, event->name)))
        return;
    if (file_open(server, node, O_PATH, &directory) != 0) {
        /* It has moved or gone, and later events may say where to. */
        node->is_polled = true;
        node_set_watch(&server->nodes, node, -1);
        server->next_poll = 0;
        return;
    }
    struct node *changed =
        event->len ? check_name(server, &directory, event->name, changes_names) : node;
    if (cause == CAUSED_BY_HOST && changed)
        notice_node_changed(server, changed);
    if (cause == CAUSED_BY_HOST && changes_names)
        notice_node_changed(server, node);
}

void changes_read_events(struct server *server, enum cause cause)
{
    _Alignas(struct inotify_event) char events[READ_SIZE];
    for (int reads = 0; reads < EVENT_READS_MAX; reads++) {
        ssize_t length = read(server->nodes.inotify, events, sizeof events);
        if (length <= 0)
            return;
        for (char *next = events; next < events + length;) {
            const struct inotify_event *event = (void *)next;
            take_event(server, event, cause);
            next += sizeof *event + event->len;
        }
    }
}

deadline_t changes_run_timers(struct server *server)
{
    if (server->phase != SERVING)
        return DEADLINE_NEVER;
    if (server->next_poll <= clock_now_ns())
        scan(server, true);
    if (server->next_refresh <= clock_now_ns()) {
        server->next_refresh = DEADLINE_NEVER;
        notice_add(server, SHARE_REFRESH, NULL, 0, NULL, 0);
    }
    return MIN(server->next_poll, server->next_refresh);
}
