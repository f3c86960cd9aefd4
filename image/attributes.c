#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <string.h>

#include "image/unpack.h"

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"
#define NOTICE_SIZE 512

static void add(struct tree *tree, struct attribute **list, const char *name, const void *value,
                size_t length)
{
    struct attribute attribute = {.next = *list,
                                  .name = tree_keep_text(tree, name),
                                  .value = tree_keep(tree, value, length),
                                  .length = length};
    *list = tree_keep(tree, &attribute, sizeof attribute);
}

/* The others are another system's, or the label that the packing host gave the file. */
static bool suits_the_guest(const char *name)
{
    static const char *const spaces[] = {"user.", "trusted.", "security."};
    for (size_t i = 0; i < COUNT_OF(spaces); i++) {
        if (strncmp(name, spaces[i], strlen(spaces[i])) == 0)
            return name[strlen(spaces[i])] && strcmp(name, "security.selinux") != 0;
    }
    return strcmp(name, ACCESS_ACL) == 0 || strcmp(name, DEFAULT_ACL) == 0;
}

static uint16_t linux_tag(int tag)
{
    switch (tag) {
    case ARCHIVE_ENTRY_ACL_USER_OBJ:
        return ACL_USER_OBJ;
    case ARCHIVE_ENTRY_ACL_USER:
        return ACL_USER;
    case ARCHIVE_ENTRY_ACL_GROUP_OBJ:
        return ACL_GROUP_OBJ;
    case ARCHIVE_ENTRY_ACL_GROUP:
        return ACL_GROUP;
    case ARCHIVE_ENTRY_ACL_MASK:
        return ACL_MASK;
    default:
        return ACL_OTHER;
    }
}

static uint64_t rank(const struct posix_acl_xattr_entry *rule)
{
    return (uint64_t)le16toh(rule->e_tag) << 32 | le32toh(rule->e_id);
}

static int compare_rules(const void *one, const void *other)
{
    return (rank(one) > rank(other)) - (rank(one) < rank(other));
}

/* libarchive takes a list apart, and Linux wants it as one sorted attribute. */
static void add_acl(struct job *job, struct tree *tree, struct attribute **list,
                    struct archive_entry *entry, int type)
{
    size_t capacity = (size_t)archive_entry_acl_reset(entry, type), count = 0;
    if (capacity == 0)
        return;
    AUTO_FREE struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry rules[];
    } *acl = allocated(malloc(sizeof *acl + capacity * sizeof acl->rules[0]));
    int found_type, permissions, tag, id;
    const char *name;
    while (count < capacity && archive_entry_acl_next(entry, type, &found_type, &permissions, &tag,
                                                      &id, &name) == ARCHIVE_OK) {
        if (id >= 0 || (tag != ARCHIVE_ENTRY_ACL_USER && tag != ARCHIVE_ENTRY_ACL_GROUP)) {
            acl->rules[count++] = (struct posix_acl_xattr_entry){htole16(linux_tag(tag)),
                                                                 htole16(permissions), htole32(id)};
            continue;
        }
        char notice[NOTICE_SIZE];
        snprintf(notice, sizeof notice, "%.200s: left out an ACL entry that has no number: %.200s",
                 archive_entry_pathname(entry), name ? name : "");
        job->report(IMAGE_PROGRESS, notice);
    }
    acl->header.a_version = htole32(POSIX_ACL_XATTR_VERSION);
    qsort(acl->rules, count, sizeof acl->rules[0], compare_rules);
    add(tree, list, type == ARCHIVE_ENTRY_ACL_TYPE_ACCESS ? ACCESS_ACL : DEFAULT_ACL, acl,
        sizeof *acl + count * sizeof acl->rules[0]);
}

struct attribute *attributes_of(struct job *job, struct tree *tree, struct archive_entry *entry)
{
    struct attribute *list = NULL;
    const char *name;
    const void *value;
    size_t length;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &length) == ARCHIVE_OK) {
        if (name && suits_the_guest(name))
            add(tree, &list, name, value, length);
    }
    /* The list is applied from its front, so an ACL that came as an attribute too wins as that. */
    add_acl(job, tree, &list, entry, ARCHIVE_ENTRY_ACL_TYPE_ACCESS);
    add_acl(job, tree, &list, entry, ARCHIVE_ENTRY_ACL_TYPE_DEFAULT);
    return list;
}
