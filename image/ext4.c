#include "image/ext4.h"

#include <string.h>
#include <sys/sysmacros.h>

#include "base/io.h"
#include "image/blob.h"

#define DIRECTORY_ROOM (IMAGE_BLOCK - sizeof(struct ext2_dir_entry_tail))
#define HALF_ID_BITS 16
#define LOST_AND_FOUND "lost+found"

#define TRY_EXT4(call, error)                                                                      \
    do {                                                                                           \
        errcode_t ext4_problem = (call);                                                           \
        if (ext4_problem)                                                                          \
            return fail_ext4(ext4_problem, error);                                                 \
    } while (0)

struct writer {
    struct job *job;
    ext2_filsys fs;
    uint32_t next_inode;
    uint64_t block_count;
    blk64_t next_block;
    uint8_t *buffer;
};

/* A node's blocks: in memory, or else in the spool. */
struct content {
    const struct node *node;
    uint8_t *data;
    uint64_t size;
};

static int32_t fail_ext4(errcode_t problem, thaw_error *error)
{
    if (problem < EXT2_ET_BASE) {
        errno = (int)problem;
        return fail_errno(error, "cannot write the file system");
    }
    initialize_ext2_error_table();
    return fail(error, THAW_E_SYSTEM, "cannot write the file system: %s", error_message(problem));
}

static uint8_t entry_type(mode_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFDIR:
        return EXT2_FT_DIR;
    case S_IFLNK:
        return EXT2_FT_SYMLINK;
    case S_IFCHR:
        return EXT2_FT_CHRDEV;
    case S_IFBLK:
        return EXT2_FT_BLKDEV;
    case S_IFIFO:
        return EXT2_FT_FIFO;
    case S_IFSOCK:
        return EXT2_FT_SOCK;
    default:
        return EXT2_FT_REG_FILE;
    }
}

/* Each entry reaches to the end of its block, until another follows it. */
static void append_entry(struct content *content, size_t *last, const char *name,
                         const struct node *node)
{
    struct ext2_dir_entry_2 *entry = content->data ? (void *)(content->data + *last) : NULL;
    size_t length = strlen(name);
    size_t taken = entry ? EXT2_DIR_REC_LEN(entry->name_len) : 0;
    if (entry && *last % IMAGE_BLOCK + taken + EXT2_DIR_REC_LEN(length) <= DIRECTORY_ROOM) {
        entry->rec_len = (uint16_t)taken;
        *last += taken;
    } else {
        *last = content->size;
        content->size += IMAGE_BLOCK;
        content->data = allocated(realloc(content->data, content->size));
        memset(content->data + *last, 0, IMAGE_BLOCK);
    }
    struct ext2_dir_entry_2 made = {.inode = node->inode,
                                    .rec_len = (uint16_t)(DIRECTORY_ROOM - *last % IMAGE_BLOCK),
                                    .name_len = (uint8_t)length,
                                    .file_type = entry_type(node->is.mode)};
    memcpy(made.name, name, length);
    memcpy(content->data + *last, &made, EXT2_DIR_ENTRY_HEADER_LEN + length);
}

static bool fits_in_inode(const char *target)
{
    return strlen(target) < EXT2_N_BLOCKS * sizeof(uint32_t);
}

/* Directories are packed here, as libext2fs would read all of one for each name that it adds. */
static struct content content_of(const struct node *node)
{
    struct content content = {.node = node, .size = node->size};
    if (S_ISLNK(node->is.mode) && !fits_in_inode(node->target)) {
        content.data = (uint8_t *)allocated(strdup(node->target));
        content.size = strlen(node->target);
    } else if (S_ISDIR(node->is.mode)) {
        size_t last = 0;
        AUTO_FREE struct name **names = tree_list(node);
        append_entry(&content, &last, ".", node);
        append_entry(&content, &last, "..", node->parent);
        for (size_t i = 0; names[i]; i++)
            append_entry(&content, &last, names[i]->text, names[i]->node);
    }
    return content;
}

/* Numbers the inodes, and counts links and blocks. */
static void survey(struct writer *writer, struct node *node)
{
    if (node->link_count++ > 0)
        return;
    node->inode = node->parent == node ? EXT2_ROOT_INO : writer->next_inode++;
    struct content content = content_of(node);
    writer->block_count += howmany(content.size, IMAGE_BLOCK) + (node->is.attributes != NULL);
    free(content.data);
    if (!S_ISDIR(node->is.mode))
        return;
    node->link_count++;
    AUTO_FREE struct name **names = tree_list(node);
    for (size_t i = 0; names[i]; i++) {
        survey(writer, names[i]->node);
        node->link_count += S_ISDIR(names[i]->node->is.mode);
    }
}

static int32_t copy_from_spool(struct writer *writer, uint64_t from, uint64_t to, uint64_t length,
                               thaw_error *error)
{
    const int *fds = writer->job->fds;
    uint8_t *buffer = writer->buffer;
    for (uint64_t done = 0, step; done < length; done += step) {
        step = MIN(BLOB_CHUNK, length - done);
        if (!io_read_at(fds[IMAGE_SPOOL_FD], buffer, step, from + done))
            return fail_errno(error, "cannot read from the store");
        bool are_zeros = buffer[0] == 0 && memcmp(buffer, buffer + 1, step - 1) == 0;
        if (!are_zeros && !io_write_at(fds[IMAGE_OUTPUT_FD], buffer, step, to + done))
            return fail_errno(error, "cannot write to the store");
        job_tick(writer->job, to + done);
    }
    return THAW_OK;
}

static int32_t fill_extent(struct writer *writer, const struct content *content,
                           const struct ext2fs_extent *extent, thaw_error *error)
{
    const struct node *node = content->node;
    uint64_t start = extent->e_lblk * IMAGE_BLOCK, place = extent->e_pblk * IMAGE_BLOCK;
    if (S_ISREG(node->is.mode))
        return copy_from_spool(writer, node->offset + start, place,
                               MIN(extent->e_len * IMAGE_BLOCK, content->size - start), error);
    if (S_ISLNK(node->is.mode))
        return io_write_at(writer->job->fds[IMAGE_OUTPUT_FD], content->data, content->size, place)
                   ? THAW_OK
                   : fail_errno(error, "cannot write to the store");
    for (uint32_t i = 0; i < extent->e_len; i++) {
        uint8_t *block = content->data + start + i * IMAGE_BLOCK;
        ext2fs_initialize_dirent_tail(writer->fs, (void *)(block + DIRECTORY_ROOM));
        TRY_EXT4(ext2fs_write_dir_block4(writer->fs, extent->e_pblk + i, block, 0, node->inode),
                 error);
    }
    return THAW_OK;
}

static int32_t add_extents(struct writer *writer, const struct content *content,
                           struct ext2_inode *inode, ext2_extent_handle_t extents,
                           thaw_error *error)
{
    TRY_EXT4(ext2fs_inode_size_set(writer->fs, inode, (ext2_off64_t)content->size), error);
    blk64_t total = howmany(content->size, IMAGE_BLOCK);
    for (blk64_t done = 0, first, count; done < total; done += count) {
        TRY_EXT4(ext2fs_new_range(writer->fs, 0, writer->next_block,
                                  MIN(total - done, EXT_INIT_MAX_LEN), NULL, &first, &count),
                 error);
        ext2fs_block_alloc_stats_range(writer->fs, first, (blk_t)count, +1);
        writer->next_block = first + count;
        struct ext2fs_extent extent = {.e_pblk = first, .e_lblk = done, .e_len = (uint32_t)count};
        TRY_EXT4(ext2fs_iblk_add_blocks(writer->fs, inode, count), error);
        TRY_EXT4(ext2fs_extent_insert(extents, EXT2_EXTENT_INSERT_AFTER, &extent), error);
        TRY_EXT4(ext2fs_extent_fix_parents(extents), error);
        TRY(fill_extent(writer, content, &extent, error));
    }
    return THAW_OK;
}

static int32_t write_content(struct writer *writer, const struct node *node,
                             struct ext2_inode *inode, thaw_error *error)
{
    ext2_extent_handle_t extents;
    TRY_EXT4(ext2fs_extent_open2(writer->fs, node->inode, inode, &extents), error);
    struct content content = content_of(node);
    int32_t status = add_extents(writer, &content, inode, extents, error);
    free(content.data);
    ext2fs_extent_free(extents);
    return status;
}

static struct ext2_inode_large inode_of(const struct node *node)
{
    const struct properties *is = &node->is;
    /* Two more bits of seconds lie under the nanoseconds. */
    uint32_t seconds = (uint32_t)is->modified.tv_sec;
    uint64_t epoch = ((uint64_t)is->modified.tv_sec - (uint64_t)(int32_t)seconds) >> 32;
    uint32_t extra = (uint32_t)is->modified.tv_nsec << EXT4_EPOCH_BITS | (epoch & EXT4_EPOCH_MASK);
    struct ext2_inode_large inode = {
        .i_mode = (uint16_t)is->mode,
        .i_uid = (uint16_t)is->uid,
        .i_gid = (uint16_t)is->gid,
        /* For a directory, 1 stands for more than can be counted. */
        .i_links_count = node->link_count > EXT2_LINK_MAX ? 1 : (uint16_t)node->link_count,
        .i_extra_isize = sizeof inode - EXT2_GOOD_OLD_INODE_SIZE,
    };
    ext2fs_set_i_uid_high(inode, is->uid >> HALF_ID_BITS);
    ext2fs_set_i_gid_high(inode, is->gid >> HALF_ID_BITS);
    inode.i_atime = inode.i_mtime = inode.i_ctime = inode.i_crtime = seconds;
    inode.i_atime_extra = inode.i_mtime_extra = inode.i_ctime_extra = inode.i_crtime_extra = extra;

    /* Linux's 32-bit device numbers, which ext4 keeps here, are the low half of glibc's. */
    inode.i_block[1] = (uint32_t)node->device;
    if (S_ISLNK(is->mode) && fits_in_inode(node->target)) {
        inode.i_size = (uint32_t)strlen(node->target);
        memcpy(inode.i_block, node->target, inode.i_size);
    }
    return inode;
}

static int32_t write_attributes(struct writer *writer, const struct node *node, thaw_error *error)
{
    struct ext2_xattr_handle *handle;
    const struct attribute *attribute = node->is.attributes;
    TRY_EXT4(ext2fs_xattrs_open(writer->fs, node->inode, &handle), error);
    errcode_t problem = 0;
    for (; attribute; attribute = attribute->next) {
        bool fits = strlen(attribute->name) <= EXT2_NAME_LEN && attribute->length <= IMAGE_BLOCK;
        problem =
            fits ? ext2fs_xattr_set(handle, attribute->name, attribute->value, attribute->length)
                 : EXT2_ET_EA_NO_SPACE;
        if (problem)
            break;
    }
    ext2fs_xattrs_close(&handle);
    if (problem == EXT2_ET_EA_NO_SPACE)
        return fail(error, THAW_E_LIMIT, "its extended attributes do not fit in 4 KiB");
    if (problem == EINVAL)
        return fail(error, THAW_E_CORRUPT, "its attribute %s is malformed", attribute->name);
    return problem ? fail_ext4(problem, error) : THAW_OK;
}

static int32_t write_inode(struct writer *writer, const struct node *node, thaw_error *error)
{
    mode_t mode = node->is.mode;
    if (node->link_count > EXT2_LINK_MAX && !S_ISDIR(mode))
        return fail(error, THAW_E_LIMIT, "it has more than %d hard links", EXT2_LINK_MAX);
    union {
        struct ext2_inode_large whole;
        struct ext2_inode base;
    } inode = {inode_of(node)};
    ext2fs_inode_alloc_stats2(writer->fs, node->inode, +1, S_ISDIR(mode));
    if (S_ISREG(mode) || S_ISDIR(mode) || (S_ISLNK(mode) && !fits_in_inode(node->target)))
        TRY(write_content(writer, node, &inode.base, error));
    TRY_EXT4(ext2fs_write_inode_full(writer->fs, node->inode, &inode.base, sizeof inode), error);
    return node->is.attributes ? write_attributes(writer, node, error) : THAW_OK;
}

static int32_t write_node(struct writer *writer, struct node *node, const char *name,
                          thaw_error *error)
{
    if (node->is_written)
        return THAW_OK;
    node->is_written = true;
    TRY(error_prefix(error, write_inode(writer, node, error), "%s", name));
    AUTO_FREE struct name **names = tree_list(node);
    for (size_t i = 0; names[i]; i++)
        TRY(write_node(writer, names[i]->node, names[i]->text, error));
    return THAW_OK;
}

/* e2fsck would miss it. */
static int32_t add_lost_and_found(struct tree *tree, thaw_error *error)
{
    struct node *node;
    if (tree_find(tree, LOST_AND_FOUND, false))
        return THAW_OK;
    TRY(tree_new_node(tree, &node, error));
    node->is.mode = S_IFDIR | S_IRWXU;
    return tree_put(tree, LOST_AND_FOUND, node, error);
}

static int32_t format_and_fill(struct writer *writer, struct tree *tree, thaw_error *error)
{
    TRY_EXT4(ext4_format(writer->job->fds[IMAGE_OUTPUT_FD], writer->block_count, writer->next_inode,
                         &writer->fs),
             error);
    TRY(write_node(writer, tree->root, "/", error));
    /* The store makes its own copy durable. */
    TRY_EXT4(ext2fs_close2(writer->fs, EXT2_FLAG_FLUSH_NO_SYNC), error);
    writer->fs = NULL;
    return THAW_OK;
}

int32_t ext4_write(struct job *job, struct tree *tree, thaw_error *error)
{
    AUTO_FREE uint8_t *buffer = allocated(malloc(BLOB_CHUNK));
    struct writer writer = {.job = job, .next_inode = EXT2_GOOD_OLD_FIRST_INO, .buffer = buffer};
    TRY(add_lost_and_found(tree, error));
    survey(&writer, tree->root);
    job_begin(job, "writing %llu MiB to the file system",
              howmany(writer.block_count * IMAGE_BLOCK, MIB));
    int32_t status = format_and_fill(&writer, tree, error);
    if (writer.fs)
        ext2fs_free(writer.fs);
    return status;
}
