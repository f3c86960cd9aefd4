/* The operations that change the host. None is reached in a read-only share. */
#include <stdio.h>

#include "base/beneath.h"
#include "share/operations.h"

#define UNCHANGED_ID UINT32_MAX
#define TIME_CHANGES (FATTR_ATIME | FATTR_MTIME)
#define ALLOCATION_MODES (FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)

/* A program that runs as the caller must not be the guest's to make. */
static mode_t safe_mode(uint32_t mode, bool is_directory)
{
    return mode & (ACCESSPERMS | S_ISVTX | (is_directory ? S_ISGID : 0));
}

static struct timespec time_to_set(uint32_t changes, uint32_t given, uint32_t now, uint64_t seconds,
                                   uint32_t nanoseconds)
{
    if (changes & now)
        return (struct timespec){.tv_nsec = UTIME_NOW};
    if (changes & given)
        return (struct timespec){(time_t)seconds, nanoseconds};
    return (struct timespec){.tv_nsec = UTIME_OMIT};
}

/* Without passthrough it succeeds and does nothing, so that programs such as tar work as root. */
static int change_owner(const struct server *server, const struct file *file,
                        const struct fuse_setattr_in *wanted)
{
    uid_t uid = wanted->valid & FATTR_UID ? wanted->uid : UNCHANGED_ID;
    gid_t gid = wanted->valid & FATTR_GID ? wanted->gid : UNCHANGED_ID;
    if (server->is_passthrough && (wanted->valid & (FATTR_UID | FATTR_GID)))
        TRY_SYSTEM(fchownat(file->fd, "", uid, gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW));
    return 0;
}

static int set_attributes(struct server *server, const struct file *file,
                          const struct fuse_setattr_in *wanted)
{
    uint32_t changes = wanted->valid;
    mode_t type = file->node->mode;
    if ((changes & FATTR_MODE) && S_ISLNK(type))
        return EOPNOTSUPP;
    TRY_ERRNO(change_owner(server, file, wanted));
    mode_t mode =
        server->is_passthrough ? wanted->mode & ALLPERMS : safe_mode(wanted->mode, S_ISDIR(type));
    if (changes & FATTR_MODE)
        TRY_ERRNO(file_change_mode(server, file, mode));
    if (changes & FATTR_SIZE)
        TRY_SYSTEM(ftruncate(file->fd, (off_t)wanted->size));
    struct timespec times[] = {
        time_to_set(changes, FATTR_ATIME, FATTR_ATIME_NOW, wanted->atime, wanted->atimensec),
        time_to_set(changes, FATTR_MTIME, FATTR_MTIME_NOW, wanted->mtime, wanted->mtimensec),
    };
    if (changes & TIME_CHANGES)
        TRY_SYSTEM(utimensat(file->fd, "", times, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW));
    return 0;
}

/* The directory around a single file is made up, and its descriptor is the file's. */
static int open_to_change(struct server *server, struct node *node, int access, struct file *file)
{
    if (server->is_single_file && !S_ISREG(node->mode))
        return EPERM;
    return file_open(server, node, access, file);
}

int serve_setattr(struct server *server, const struct request *request)
{
    AUTO_FILE struct file file = FILE_NONE;
    int access = request->setattr.valid & FATTR_SIZE ? O_WRONLY : O_PATH;
    TRY_ERRNO(open_to_change(server, request->node, access, &file));
    TRY_ERRNO(set_attributes(server, &file, &request->setattr));
    file_adopt_status(server, &file);
    struct fuse_attr_out answer = node_describe(server, file.node, &file.status);
    buffer_add(&server->reply, &answer, sizeof answer);
    return 0;
}

int serve_write(struct server *server, const struct request *request)
{
    AUTO_FILE struct file file = FILE_NONE;
    const struct fuse_write_in *given = &request->write;
    if (given->size > request->rest_length)
        return EINVAL;
    TRY_ERRNO(open_to_change(server, request->node, O_WRONLY, &file));
    /* The host may have appended too, which the guest has not heard of yet. */
    bool appends = (given->flags & O_APPEND) && !(given->write_flags & FUSE_WRITE_CACHE);
    uint64_t offset = appends ? file.status.stx_size : given->offset;
    ssize_t count = pwrite(file.fd, request->rest, given->size, (off_t)offset);
    TRY_SYSTEM(count);
    if (offset == given->offset)
        file_adopt_status(server, &file);
    struct fuse_write_out answer = {.size = (uint32_t)count};
    buffer_add(&server->reply, &answer, sizeof answer);
    return 0;
}

int serve_fallocate(struct server *server, const struct request *request)
{
    AUTO_FILE struct file file = FILE_NONE;
    const struct fuse_fallocate_in *given = &request->fallocate;
    if (given->mode & ~(uint32_t)ALLOCATION_MODES)
        return EOPNOTSUPP;
    TRY_ERRNO(open_to_change(server, request->node, O_WRONLY, &file));
    TRY_SYSTEM(fallocate(file.fd, (int)given->mode, (off_t)given->offset, (off_t)given->length));
    file_adopt_status(server, &file);
    return 0;
}

/* ---- Making names ---- */

static int open_parent(struct server *server, struct node *node, struct file *directory)
{
    return S_ISDIR(node->mode) ? open_to_change(server, node, O_PATH, directory) : ENOTDIR;
}

static int answer_with_entry(struct server *server, struct file *directory, const char *name)
{
    struct fuse_entry_out entry;
    file_adopt_status(server, directory);
    TRY_ERRNO(directory_look_up(server, directory, name, &entry));
    buffer_add(&server->reply, &entry, sizeof entry);
    return 0;
}

/* A new file is the server's, and has no setuid bit until it belongs to whoever made it. */
static int give_to_maker(struct server *server, const struct file *directory,
                         const struct request *request, uint32_t mode)
{
    if (!server->is_passthrough)
        return 0;
    gid_t gid = directory->status.stx_mode & S_ISGID ? UNCHANGED_ID : request->gid;
    TRY_SYSTEM(fchownat(directory->fd, request->name, request->uid, gid, AT_SYMLINK_NOFOLLOW));
    if (!S_ISREG(mode) || !(mode & (S_ISUID | S_ISGID)))
        return 0;
    AUTO_CLOSE int fd =
        open_beneath(directory->fd, request->name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    TRY_SYSTEM(fd);
    TRY_SYSTEM(fchmod(fd, mode & ALLPERMS));
    return 0;
}

int serve_create(struct server *server, const struct request *request)
{
    AUTO_FILE struct file directory = FILE_NONE;
    TRY_ERRNO(open_parent(server, request->node, &directory));
    int fd = open_beneath(directory.fd, request->name, O_WRONLY | O_CREAT | O_EXCL,
                          safe_mode(request->create.mode, false));
    /* The host has just made it. This has the guest look again, and open it as any other. */
    if (fd < 0 && errno == EEXIST && !(request->create.flags & O_EXCL))
        return ESTALE;
    TRY_SYSTEM(fd);
    close(fd);
    TRY_ERRNO(give_to_maker(server, &directory, request, request->create.mode));
    TRY_ERRNO(answer_with_entry(server, &directory, request->name));
    struct fuse_open_out opened = {.open_flags = FOPEN_KEEP_CACHE};
    buffer_add(&server->reply, &opened, sizeof opened);
    return 0;
}

int serve_mknod(struct server *server, const struct request *request)
{
    AUTO_FILE struct file directory = FILE_NONE;
    uint32_t mode = request->mknod.mode;
    if (!S_ISREG(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode))
        return EPERM;
    TRY_ERRNO(open_parent(server, request->node, &directory));
    TRY_SYSTEM(mknodat(directory.fd, request->name, (mode & S_IFMT) | safe_mode(mode, false), 0));
    TRY_ERRNO(give_to_maker(server, &directory, request, mode));
    return answer_with_entry(server, &directory, request->name);
}

int serve_mkdir(struct server *server, const struct request *request)
{
    AUTO_FILE struct file directory = FILE_NONE;
    TRY_ERRNO(open_parent(server, request->node, &directory));
    TRY_SYSTEM(mkdirat(directory.fd, request->name, safe_mode(request->mkdir.mode, true)));
    TRY_ERRNO(give_to_maker(server, &directory, request, S_IFDIR));
    return answer_with_entry(server, &directory, request->name);
}

int serve_symlink(struct server *server, const struct request *request)
{
    AUTO_FILE struct file directory = FILE_NONE;
    if (!memchr(request->rest, '\0', request->rest_length))
        return EINVAL;
    TRY_ERRNO(open_parent(server, request->node, &directory));
    TRY_SYSTEM(symlinkat((const char *)request->rest, directory.fd, request->name));
    TRY_ERRNO(give_to_maker(server, &directory, request, S_IFLNK));
    return answer_with_entry(server, &directory, request->name);
}

int serve_link(struct server *server, const struct request *request)
{
    AUTO_FILE struct file directory = FILE_NONE;
    AUTO_FILE struct file source = FILE_NONE;
    AUTO_FILE struct file source_directory = FILE_NONE;
    struct node *node = node_by_id(&server->nodes, request->link.oldnodeid);
    const struct name *name = node ? LIST_FIRST(&node->names) : NULL;
    if (!name)
        return ENOENT;
    TRY_ERRNO(open_parent(server, request->node, &directory));
    TRY_ERRNO(open_parent(server, name->parent, &source_directory));
    TRY_ERRNO(file_open(server, node, O_PATH, &source));
    TRY_SYSTEM(linkat(source_directory.fd, name->text, directory.fd, request->name, 0));
    file_adopt_status(server, &source);
    return answer_with_entry(server, &directory, request->name);
}

/* ---- Removing and moving them ---- */

/* The guest may have it open, and does not say so. So it stays open here until it is forgotten. */
static void hold(struct server *server, const struct name *name, struct file *file)
{
    static const int ways[] = {O_RDWR, O_RDONLY, O_PATH};
    for (size_t i = 0; name && i < COUNT_OF(ways); i++) {
        bool is_needed = ways[i] == O_PATH || S_ISREG(name->node->mode);
        if (is_needed && file_open(server, name->node, ways[i], file) == 0)
            return;
        file_close(file);
    }
}

static void drop_name(struct server *server, struct name *name, struct file *held)
{
    if (!name)
        return;
    struct node *node = name->node;
    name_remove(&server->nodes, name);
    if (held->fd < 0)
        return;
    file_adopt_status(server, held);
    if (LIST_EMPTY(&node->names))
        node_keep_unlinked(&server->nodes, node, take_fd(&held->fd));
}

static int remove_name(struct server *server, const struct request *request, int flags)
{
    AUTO_FILE struct file directory = FILE_NONE;
    AUTO_FILE struct file held = FILE_NONE;
    TRY_ERRNO(open_parent(server, request->node, &directory));
    struct name *name = name_find(&server->nodes, request->node, request->name);
    hold(server, name, &held);
    TRY_SYSTEM(unlinkat(directory.fd, request->name, flags));
    drop_name(server, name, &held);
    file_adopt_status(server, &directory);
    return 0;
}

int serve_unlink(struct server *server, const struct request *request)
{
    return remove_name(server, request, 0);
}

int serve_rmdir(struct server *server, const struct request *request)
{
    return remove_name(server, request, AT_REMOVEDIR);
}

static struct node *take_name(struct server *server, struct name *name)
{
    struct node *node = name ? name->node : NULL;
    if (name)
        name_remove(&server->nodes, name);
    return node;
}

static void give_name(struct server *server, const struct file *directory, const char *text,
                      struct node *node)
{
    struct statx status;
    if (!node)
        return;
    node_add_name(server, directory->node, text, node);
    if (file_status(server, directory, text, &status) == 0)
        node_adopt_status(server, node, &status);
}

int serve_rename(struct server *server, const struct request *request)
{
    AUTO_FILE struct file from = FILE_NONE;
    AUTO_FILE struct file to = FILE_NONE;
    AUTO_FILE struct file replaced = FILE_NONE;
    uint32_t flags = request->rename.flags;
    struct node *new_parent = node_by_id(&server->nodes, request->rename.newdir);
    if (flags & ~(uint32_t)(RENAME_NOREPLACE | RENAME_EXCHANGE))
        return EINVAL;
    if (!new_parent)
        return ESTALE;
    TRY_ERRNO(open_parent(server, request->node, &from));
    TRY_ERRNO(open_parent(server, new_parent, &to));
    struct name *source = name_find(&server->nodes, from.node, request->name);
    struct name *target = name_find(&server->nodes, to.node, request->new_name);
    if (!flags)
        hold(server, target, &replaced);
    TRY_SYSTEM(renameat2(from.fd, request->name, to.fd, request->new_name, flags));
    if (source && target && source->node == target->node)
        return 0;
    struct node *moved = take_name(server, source);
    if (flags & RENAME_EXCHANGE)
        give_name(server, &from, request->name, take_name(server, target));
    else
        drop_name(server, target, &replaced);
    give_name(server, &to, request->new_name, moved);
    file_adopt_status(server, &from);
    file_adopt_status(server, &to);
    return 0;
}
