#include "share/table.h"

#include <sys/stat.h>

#include "share/notices.h"

/* These two are a stored format, since snapshots hold them. A node's names follow it. */
struct node_record {
    uint64_t id;
    uint64_t lookups;
    struct identity identity;
    uint64_t stamp;
    uint32_t mode;
    uint32_t name_count;
};

struct name_record {
    uint32_t parent;
    uint32_t size; /* of the text that follows, with its NUL */
};

#define NAME_RECORD_MAX (sizeof(struct name_record) + NAME_MAX + 1)
_Static_assert((sizeof(struct node_record) + NODE_NAMES_MAX * NAME_RECORD_MAX) * NODES_PER_PAGE <=
                   SHARE_DATA_MAX,
               "a page fits in a message");

static void save_node(struct buffer *page, const struct node *node)
{
    /* The next server must look for the names that no poll has looked for yet. */
    bool is_behind = node->is_polled && node->may_have_new_names;
    struct node_record record = {
        .id = node->id,
        .lookups = node->lookups,
        .identity = node->identity,
        .stamp = is_behind ? 0 : node->stamp,
        .mode = node->mode,
        .name_count = (uint32_t)name_count(node),
    };
    buffer_add(page, &record, sizeof record);
    for (struct name *name = LIST_FIRST(&node->names); name; name = LIST_NEXT(name, of_node)) {
        struct name_record link = {(uint32_t)name->parent->id, (uint32_t)strlen(name->text) + 1};
        buffer_add(page, &link, sizeof link);
        buffer_add(page, name->text, link.size);
    }
}

void table_save_page(struct server *server, uint64_t index)
{
    if (!server->nodes.changed_pages[index])
        return;
    server->nodes.changed_pages[index] = false;
    AUTO_BUFFER struct buffer records = {0};
    for (uint64_t i = 0; i < NODES_PER_PAGE; i++) {
        const struct node *node = node_by_id(&server->nodes, index * NODES_PER_PAGE + i);
        if (node)
            save_node(&records, node);
    }
    struct share_page page = {index};
    notice_add(server, SHARE_PAGE, &page, sizeof page, records.data, records.length);
}

struct reader {
    const uint8_t *next;
    size_t left;
};

static bool take(struct reader *reader, void *data, size_t length)
{
    if (length > reader->left)
        return false;
    memcpy(data, reader->next, length);
    reader->next += length;
    reader->left -= length;
    return true;
}

/* A name may come before its directory does, which has no mode until then. */
static struct node *find_or_reserve(struct nodes *nodes, uint64_t id)
{
    return id ? node_by_id(nodes, id) ?: node_new(nodes, id, 0) : NULL;
}

static bool load_name(struct server *server, struct reader *reader, struct node *node)
{
    struct name_record record;
    char text[NAME_MAX + 1];
    if (!take(reader, &record, sizeof record) || record.size == 0 || record.size > sizeof text ||
        !take(reader, text, record.size) || text[record.size - 1] || !name_is_plain(text))
        return false;
    struct node *parent = find_or_reserve(&server->nodes, record.parent);
    if (!parent || name_find(&server->nodes, parent, text))
        return false;
    name_add(&server->nodes, parent, text, node);
    return true;
}

static bool load_node(struct server *server, struct reader *reader)
{
    struct node_record record;
    if (!take(reader, &record, sizeof record) || record.mode == 0)
        return false;
    struct node *node = find_or_reserve(&server->nodes, record.id);
    bool is_root = record.id == FUSE_ROOT_ID;
    uint32_t names_max = is_root ? 0 : S_ISDIR(record.mode) ? 1 : NODE_NAMES_MAX;
    if (!node || node->mode || record.name_count > names_max)
        return false;
    node->lookups = record.lookups;
    node->identity = record.identity;
    node->stamp = record.stamp;
    node->mode = record.mode;
    if (!is_root && !server_follows_names(server))
        node_index(&server->nodes, node);
    for (uint32_t i = 0; i < record.name_count; i++) {
        if (!load_name(server, reader, node))
            return false;
    }
    return true;
}

bool table_load_page(struct server *server, const uint8_t *data, size_t length)
{
    struct reader reader = {data, length};
    struct share_page page;
    bool is_good = take(&reader, &page, sizeof page);
    while (is_good && reader.left > 0)
        is_good = load_node(server, &reader);
    return is_good;
}

bool table_finish(struct server *server)
{
    struct nodes *nodes = &server->nodes;
    memset(nodes->changed_pages, 0, sizeof nodes->changed_pages);
    const struct node *root =
        node_by_id(nodes, FUSE_ROOT_ID) ?: node_new(nodes, FUSE_ROOT_ID, S_IFDIR);
    for (uint64_t id = FUSE_ROOT_ID; id < nodes->capacity; id++) {
        const struct node *node = node_by_id(nodes, id);
        if (node && !LIST_EMPTY(&node->children) && !S_ISDIR(node->mode))
            return false;
    }
    return S_ISDIR(root->mode);
}
