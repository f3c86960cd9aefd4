/* The operations that change nothing on the host. */
#include <dirent.h>
#include <sys/statfs.h>

#include "share/notices.h"
#include "share/operations.h"

/* The first with max_pages. What came later is asked for by flags, which we do not set. */
#define PROTOCOL_MINOR 31
#define SMALLEST_PAGE (4 * KIB)
#define BACKGROUND_REQUESTS_MAX 16
#define LISTING_SIZE (8 * KIB)
#define STALE_NAME_REFRESH_MS 1000

int serve_init(struct server *server, const struct request *request)
{
    /* No write-back cache: with it, the guest would not believe a size that the host has set. */
    const uint32_t wanted = FUSE_ASYNC_READ | FUSE_BIG_WRITES | FUSE_DO_READDIRPLUS |
                            FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES | FUSE_CACHE_SYMLINKS |
                            FUSE_ASYNC_DIO | FUSE_EXPLICIT_INVAL_DATA;
    if (request->init.major != FUSE_KERNEL_VERSION || request->init.minor < PROTOCOL_MINOR)
        return EPROTO;
    struct fuse_init_out answer = {
        .major = FUSE_KERNEL_VERSION,
        .minor = PROTOCOL_MINOR,
        .max_readahead = SHARE_DATA_MAX,
        .flags = request->init.flags & wanted,
        .max_background = BACKGROUND_REQUESTS_MAX,
        .congestion_threshold = BACKGROUND_REQUESTS_MAX,
        .max_write = SHARE_DATA_MAX,
        .time_gran = 1,
        .max_pages = SHARE_DATA_MAX / SMALLEST_PAGE,
    };
    buffer_add(&server->reply, &answer, sizeof answer);
    return 0;
}

int serve_lookup(struct server *server, const struct request *request)
{
    AUTO_FILE struct file directory = FILE_NONE;
    /* overlayfs holds on to a removed name that was in use at the last refresh, and asks again. */
    if (server->nodes.nameless_count > 1)
        notice_refresh_by(server, deadline_after_ms(STALE_NAME_REFRESH_MS));
    TRY_ERRNO(file_open_directory(server, request->node, O_PATH, &directory));
    struct fuse_entry_out entry = {.entry_valid = CACHE_LIFETIME};
    int failure = directory_look_up(server, &directory, request->name, &entry);
    if (failure && failure != ENOENT)
        return failure;
    struct name *gone = failure ? name_find(&server->nodes, request->node, request->name) : NULL;
    if (gone)
        notice_name_gone(server, gone);
    /* The node 0 lets the guest remember that there is no such name. */
    buffer_add(&server->reply, &entry, sizeof entry);
    return 0;
}

int serve_forget(struct server *server, const struct request *request)
{
    node_forget(&server->nodes, request->node, request->forget.nlookup);
    return 0;
}

int serve_batch_forget(struct server *server, const struct request *request)
{
    struct fuse_forget_one one;
    size_t count = MIN(request->batch_forget.count, request->rest_length / sizeof one);
    for (size_t i = 0; i < count; i++) {
        memcpy(&one, request->rest + i * sizeof one, sizeof one);
        struct node *node = node_by_id(&server->nodes, one.nodeid);
        if (node)
            node_forget(&server->nodes, node, one.nlookup);
    }
    return 0;
}

int serve_getattr(struct server *server, const struct request *request)
{
    AUTO_FILE struct file file = FILE_NONE;
    TRY_ERRNO(file_open(server, request->node, O_PATH, &file));
    struct fuse_attr_out answer = node_describe(server, file.node, &file.status);
    buffer_add(&server->reply, &answer, sizeof answer);
    return 0;
}

/* Every user of the guest is answered as the file's owner would be. */
int serve_access(struct server *server, const struct request *request)
{
    AUTO_FILE struct file file = FILE_NONE;
    TRY_ERRNO(file_open(server, request->node, O_PATH, &file));
    uint32_t mask = request->access.mask;
    mode_t needed =
        (mask & R_OK ? S_IRUSR : 0) | (mask & W_OK ? S_IWUSR : 0) | (mask & X_OK ? S_IXUSR : 0);
    if ((mask & W_OK) && !server->is_writable)
        return EROFS;
    return (file.status.stx_mode & needed) == needed ? 0 : EACCES;
}

int serve_readlink(struct server *server, const struct request *request)
{
    AUTO_FILE struct file file = FILE_NONE;
    path_t target;
    TRY_ERRNO(file_open(server, request->node, O_PATH, &file));
    ssize_t length = readlinkat(file.fd, "", target, sizeof target - 1);
    TRY_SYSTEM(length);
    buffer_add(&server->reply, target, (size_t)length);
    return 0;
}

int serve_read(struct server *server, const struct request *request)
{
    AUTO_FILE struct file file = FILE_NONE;
    size_t size = request->read.size;
    if (size > SHARE_DATA_MAX || !range_fits(request->read.offset, size, INT64_MAX))
        return EINVAL;
    TRY_ERRNO(file_open(server, request->node, O_RDONLY, &file));
    uint8_t *room = buffer_reserve(&server->reply, size);
    if (!room)
        return size ? ENOMEM : 0;
    /* The guest takes a short answer for the end of the file. */
    size_t done = 0;
    for (ssize_t count = 1; count > 0 && done < size; done += (size_t)count) {
        count = pread(file.fd, room + done, size - done, (off_t)(request->read.offset + done));
        TRY_SYSTEM(count);
    }
    server->reply.length += done;
    return 0;
}

static bool add_entry(struct server *server, const struct file *directory,
                      const struct dirent64 *found, size_t *room)
{
    static const char padding[sizeof(uint64_t)];
    struct identity identity = {directory->node->identity.device, found->d_ino, 0};
    struct fuse_direntplus entry = {.dirent = {.ino = inode_for_guest(&identity),
                                               .off = (uint64_t)found->d_off,
                                               .namelen = (uint32_t)strlen(found->d_name),
                                               .type = found->d_type}};
    size_t size = FUSE_DIRENTPLUS_SIZE(&entry);
    if (size > *room)
        return false;
    *room -= size;
    /* Without its node, the name is listed all the same. */
    if (name_is_plain(found->d_name))
        directory_look_up(server, directory, found->d_name, &entry.entry_out);
    buffer_add(&server->reply, &entry, FUSE_NAME_OFFSET_DIRENTPLUS);
    buffer_add(&server->reply, found->d_name, entry.dirent.namelen);
    buffer_add(&server->reply, padding, size - FUSE_NAME_OFFSET_DIRENTPLUS - entry.dirent.namelen);
    return true;
}

/* The offsets are the host's own, so a listing goes on where it was even with a new server. */
int serve_readdirplus(struct server *server, const struct request *request)
{
    AUTO_FILE struct file directory = FILE_NONE;
    _Alignas(struct dirent64) char listing[LISTING_SIZE];
    size_t room = MIN(request->read.size, SHARE_DATA_MAX);
    TRY_ERRNO(file_open_directory(server, request->node, O_RDONLY, &directory));
    if (server->is_single_file)
        return 0;
    TRY_SYSTEM(lseek(directory.fd, (off_t)request->read.offset, SEEK_SET));
    ssize_t length = getdents64(directory.fd, listing, sizeof listing);
    TRY_SYSTEM(length);
    for (char *next = listing; next < listing + length;) {
        const struct dirent64 *found = (void *)next;
        if (!add_entry(server, &directory, found, &room))
            break;
        next += found->d_reclen;
    }
    return 0;
}

int serve_statfs(struct server *server, const struct request *request)
{
    (void)request;
    struct statfs system;
    TRY_SYSTEM(fstatfs(server->root, &system));
    struct fuse_statfs_out answer = {.st = {.blocks = system.f_blocks,
                                            .bfree = system.f_bfree,
                                            .bavail = system.f_bavail,
                                            .files = system.f_files,
                                            .ffree = system.f_ffree,
                                            .bsize = (uint32_t)system.f_bsize,
                                            .namelen = NAME_MAX,
                                            .frsize = (uint32_t)system.f_frsize}};
    buffer_add(&server->reply, &answer, sizeof answer);
    return 0;
}

int serve_fsync(struct server *server, const struct request *request)
{
    AUTO_FILE struct file file = FILE_NONE;
    if (!server->is_writable)
        return 0;
    int failure = file_open(server, request->node, O_RDONLY, &file);
    if (failure == EACCES && S_ISREG(request->node->mode)) {
        file_close(&file);
        failure = file_open(server, request->node, O_WRONLY, &file);
    }
    TRY_ERRNO(failure);
    bool is_data_only = request->fsync.fsync_flags & FUSE_FSYNC_FDATASYNC;
    TRY_SYSTEM(is_data_only ? fdatasync(file.fd) : fsync(file.fd));
    return 0;
}
