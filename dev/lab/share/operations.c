/* FUSE requests, each done with the system call of the same meaning. A handle is a descriptor. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/util.h"
#include "dev/lab/share/share.h"

enum {
    SMALL_MESSAGE = 4 * PATH_MAX,
    SMALLEST_PAGE = 4096,
    LOCK_IS_BUSY = INT_MIN
};

/* The rest are the lab's own business, or would make the host's open wait. */
#define PASSED_OPEN_FLAGS (O_ACCMODE | O_TRUNC | O_EXCL | O_SYNC)

struct call {
    struct fuse_in_header header;
    struct node *node;
    const void *in;
    void *out;
    struct pieces data; /* of a read or a write, straight in the lab's memory */
};

/* An operation returns the length of what it put in `out`, or -errno. */
typedef ssize_t operation(struct call *call);

static ssize_t status_of(long result)
{
    return result < 0 ? -errno : 0;
}

/* The name that follows a request's fixed part. */
#define NAME_AFTER(in) ((const char *)((in) + 1))

static ssize_t enter(struct call *call, const char *name)
{
    int result = node_enter(openat(call->node->fd, name, O_PATH | O_NOFOLLOW), call->out);
    return result < 0 ? result : (ssize_t)sizeof(struct fuse_entry_out);
}

/* Root makes files for whichever user asked. */
static void give_to_creator(const struct call *call, int fd, const char *name)
{
    struct stat folder;
    if (geteuid() != 0 || fstat(call->node->fd, &folder) != 0)
        return;
    gid_t group = folder.st_mode & S_ISGID ? folder.st_gid : call->header.gid;
    if (call->header.uid != 0 || group != getegid())
        (void)!fchownat(fd, name, call->header.uid, group, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
}

static ssize_t enter_new(struct call *call, const char *name, int made)
{
    if (made != 0)
        return -errno;
    give_to_creator(call, call->node->fd, name);
    return enter(call, name);
}

static ssize_t do_init(struct call *call)
{
    const struct fuse_init_in *in = call->in;
    *(struct fuse_init_out *)call->out = (struct fuse_init_out){
        .major = FUSE_KERNEL_VERSION,
        .minor = FUSE_KERNEL_MINOR_VERSION,
        .max_readahead = in->max_readahead,
        .flags = FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES | FUSE_FLOCK_LOCKS |
                 FUSE_AUTO_INVAL_DATA | FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES | FUSE_CACHE_SYMLINKS,
        /* A release that queued behind other requests would hold its lock too long. */
        .max_background = UINT16_MAX,
        .congestion_threshold = UINT16_MAX,
        .max_write = MAX_TRANSFER,
        .max_pages = MAX_TRANSFER / SMALLEST_PAGE,
        .time_gran = 1,
    };
    return sizeof(struct fuse_init_out);
}

static ssize_t do_lookup(struct call *call)
{
    ssize_t result = enter(call, call->in);
    if (result != -ENOENT || !node_is_constant(call->node))
        return result;
    *(struct fuse_entry_out *)call->out =
        (struct fuse_entry_out){.entry_valid = call->node->lease.tv_sec};
    return sizeof(struct fuse_entry_out);
}

static ssize_t do_getattr(struct call *call)
{
    struct fuse_attr_out *out = call->out;
    *out = (struct fuse_attr_out){.attr_valid = call->node->lease.tv_sec,
                                  .attr_valid_nsec = call->node->lease.tv_nsec};
    int result = node_describe(call->node, &out->attr);
    return result < 0 ? result : (ssize_t)sizeof *out;
}

static struct timespec time_to_set(bool wanted, bool now, uint64_t seconds, uint32_t nanoseconds)
{
    if (wanted && !now)
        return (struct timespec){(time_t)seconds, nanoseconds};
    return (struct timespec){.tv_nsec = wanted ? UTIME_NOW : UTIME_OMIT};
}

static ssize_t do_setattr(struct call *call)
{
    const struct fuse_setattr_in *in = call->in;
    struct fd_path path = path_of_fd(call->node->fd);
    uid_t user = in->valid & FATTR_UID ? in->uid : (uid_t)-1;
    gid_t group = in->valid & FATTR_GID ? in->gid : (gid_t)-1;
    const struct timespec times[] = {
        time_to_set(in->valid & FATTR_ATIME, in->valid & FATTR_ATIME_NOW, in->atime, in->atimensec),
        time_to_set(in->valid & FATTR_MTIME, in->valid & FATTR_MTIME_NOW, in->mtime, in->mtimensec),
    };
    if (in->valid & (FATTR_UID | FATTR_GID) && chown(path.text, user, group) != 0)
        return -errno;
    if (in->valid & FATTR_MODE && chmod(path.text, in->mode) != 0)
        return -errno;
    if (in->valid & FATTR_SIZE) {
        off_t size = (off_t)in->size;
        if (in->valid & FATTR_FH ? ftruncate((int)in->fh, size) : truncate(path.text, size))
            return -errno;
    }
    return utimensat(AT_FDCWD, path.text, times, 0) != 0 ? -errno : do_getattr(call);
}

static ssize_t do_readlink(struct call *call)
{
    ssize_t length = readlinkat(call->node->fd, "", call->out, PATH_MAX - 1);
    return length < 0 ? -errno : length;
}

static ssize_t do_symlink(struct call *call)
{
    const char *name = call->in, *target = name + strlen(name) + 1;
    return enter_new(call, name, symlinkat(target, call->node->fd, name));
}

static ssize_t do_mknod(struct call *call)
{
    const struct fuse_mknod_in *in = call->in;
    const char *name = NAME_AFTER(in);
    return enter_new(call, name, mknodat(call->node->fd, name, in->mode, in->rdev));
}

static ssize_t do_mkdir(struct call *call)
{
    const struct fuse_mkdir_in *in = call->in;
    return enter_new(call, NAME_AFTER(in), mkdirat(call->node->fd, NAME_AFTER(in), in->mode));
}

static ssize_t do_remove(struct call *call)
{
    int flags = call->header.opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0;
    return status_of(unlinkat(call->node->fd, call->in, flags));
}

static ssize_t do_rename(struct call *call)
{
    const struct fuse_rename_in *in = call->in;
    const struct fuse_rename2_in *in2 = call->in;
    bool has_flags = call->header.opcode == FUSE_RENAME2;
    const char *old = has_flags ? NAME_AFTER(in2) : NAME_AFTER(in), *new = old + strlen(old) + 1;
    int folder = node_from_id(in->newdir)->fd;
    return status_of(renameat2(call->node->fd, old, folder, new, has_flags ? in2->flags : 0));
}

static ssize_t do_link(struct call *call)
{
    const struct fuse_link_in *in = call->in;
    int old = node_from_id(in->oldnodeid)->fd;
    if (old < 0)
        return -ESTALE;
    if (linkat(AT_FDCWD, path_of_fd(old).text, call->node->fd, NAME_AFTER(in), AT_SYMLINK_FOLLOW))
        return -errno;
    return enter(call, NAME_AFTER(in));
}

static ssize_t opened(struct node *node, int fd, struct fuse_open_out *out)
{
    node->opens++;
    *out = (struct fuse_open_out){.fh = fd, .open_flags = FOPEN_KEEP_CACHE};
    return sizeof *out;
}

static ssize_t do_open(struct call *call)
{
    const struct fuse_open_in *in = call->in;
    int fd = open(path_of_fd(call->node->fd).text, (int)in->flags & PASSED_OPEN_FLAGS);
    return fd < 0 ? -errno : opened(call->node, fd, call->out);
}

static ssize_t do_create(struct call *call)
{
    const struct fuse_create_in *in = call->in;
    bool named = call->header.opcode == FUSE_CREATE;
    int flags = ((int)in->flags & PASSED_OPEN_FLAGS) | (named ? O_CREAT | O_NOFOLLOW : O_TMPFILE);
    int fd = openat(call->node->fd, named ? NAME_AFTER(in) : ".", flags, in->mode);
    if (fd < 0)
        return -errno;
    give_to_creator(call, fd, "");
    struct fuse_entry_out *entry = call->out;
    int result = node_enter(open(path_of_fd(fd).text, O_PATH), entry);
    if (result < 0) {
        close(fd);
        return result;
    }
    return (ssize_t)sizeof *entry + opened(node_from_id(entry->nodeid), fd, (void *)(entry + 1));
}

static ssize_t do_release(struct call *call)
{
    const struct fuse_release_in *in = call->in;
    call->node->opens--;
    return status_of(close((int)in->fh));
}

static ssize_t do_read(struct call *call)
{
    const struct fuse_read_in *in = call->in;
    ssize_t length = preadv((int)in->fh, call->data.first, call->data.count, (off_t)in->offset);
    return length < 0 ? -errno : length;
}

static ssize_t written(struct call *call, ssize_t length)
{
    *(struct fuse_write_out *)call->out = (struct fuse_write_out){.size = length};
    return length < 0 ? -errno : (ssize_t)sizeof(struct fuse_write_out);
}

static ssize_t do_write(struct call *call)
{
    const struct fuse_write_in *in = call->in;
    bool appends = in->flags & O_APPEND && !(in->write_flags & FUSE_WRITE_CACHE);
    return written(call, pwritev2((int)in->fh, call->data.first, call->data.count,
                                  (off_t)in->offset, appends ? RWF_APPEND : 0));
}

static ssize_t do_copy(struct call *call)
{
    const struct fuse_copy_file_range_in *in = call->in;
    off_t from = (off_t)in->off_in, to = (off_t)in->off_out;
    return written(call, copy_file_range((int)in->fh_in, &from, (int)in->fh_out, &to, in->len, 0));
}

static ssize_t do_readdir(struct call *call)
{
    const struct fuse_read_in *in = call->in;
    _Alignas(struct dirent64) char entries[SMALL_MESSAGE];
    size_t room = in->size < sizeof entries ? in->size : sizeof entries, used = 0;
    if (lseek((int)in->fh, (off_t)in->offset, SEEK_SET) < 0)
        return -errno;
    ssize_t length = getdents64((int)in->fh, entries, room);
    if (length < 0)
        return -errno;
    for (ssize_t at = 0; at < length;) {
        const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
        struct fuse_dirent head = {entry->d_ino, entry->d_off, strlen(entry->d_name),
                                   entry->d_type};
        if (used + FUSE_DIRENT_SIZE(&head) > room)
            break;
        memcpy(mempcpy((char *)call->out + used, &head, sizeof head), entry->d_name, head.namelen);
        used += FUSE_DIRENT_SIZE(&head);
        at += entry->d_reclen;
    }
    return (ssize_t)used;
}

static ssize_t do_statfs(struct call *call)
{
    struct statvfs status;
    if (fstatvfs(call->node->fd, &status) != 0)
        return -errno;
    *(struct fuse_kstatfs *)call->out = (struct fuse_kstatfs){
        .blocks = status.f_blocks,
        .bfree = status.f_bfree,
        .bavail = status.f_bavail,
        .files = status.f_files,
        .ffree = status.f_ffree,
        .bsize = status.f_bsize,
        .namelen = status.f_namemax,
        .frsize = status.f_frsize,
    };
    return sizeof(struct fuse_statfs_out);
}

static ssize_t do_fsync(struct call *call)
{
    const struct fuse_fsync_in *in = call->in;
    return status_of(fsync((int)in->fh));
}

static ssize_t do_flock(struct call *call)
{
    const struct fuse_lk_in *in = call->in;
    int kind = in->lk.type == F_UNLCK ? LOCK_UN : in->lk.type == F_RDLCK ? LOCK_SH : LOCK_EX;
    ssize_t result = status_of(flock((int)in->fh, kind | LOCK_NB));
    return result == -EWOULDBLOCK && call->header.opcode == FUSE_SETLKW ? LOCK_IS_BUSY : result;
}

static ssize_t do_fallocate(struct call *call)
{
    const struct fuse_fallocate_in *in = call->in;
    return status_of(fallocate((int)in->fh, (int)in->mode, (off_t)in->offset, (off_t)in->length));
}

static ssize_t do_lseek(struct call *call)
{
    const struct fuse_lseek_in *in = call->in;
    off_t offset = lseek((int)in->fh, (off_t)in->offset, (int)in->whence);
    *(struct fuse_lseek_out *)call->out = (struct fuse_lseek_out){.offset = offset};
    return offset < 0 ? -errno : (ssize_t)sizeof(struct fuse_lseek_out);
}

static operation *const operations[] = {
    [FUSE_INIT] = do_init,           [FUSE_LOOKUP] = do_lookup,
    [FUSE_GETATTR] = do_getattr,     [FUSE_SETATTR] = do_setattr,
    [FUSE_READLINK] = do_readlink,   [FUSE_SYMLINK] = do_symlink,
    [FUSE_MKNOD] = do_mknod,         [FUSE_MKDIR] = do_mkdir,
    [FUSE_UNLINK] = do_remove,       [FUSE_RMDIR] = do_remove,
    [FUSE_RENAME] = do_rename,       [FUSE_RENAME2] = do_rename,
    [FUSE_LINK] = do_link,           [FUSE_OPEN] = do_open,
    [FUSE_OPENDIR] = do_open,        [FUSE_CREATE] = do_create,
    [FUSE_TMPFILE] = do_create,      [FUSE_RELEASE] = do_release,
    [FUSE_RELEASEDIR] = do_release,  [FUSE_READ] = do_read,
    [FUSE_WRITE] = do_write,         [FUSE_COPY_FILE_RANGE] = do_copy,
    [FUSE_READDIR] = do_readdir,     [FUSE_STATFS] = do_statfs,
    [FUSE_FSYNC] = do_fsync,         [FUSE_FSYNCDIR] = do_fsync,
    [FUSE_SETLK] = do_flock,         [FUSE_SETLKW] = do_flock,
    [FUSE_FALLOCATE] = do_fallocate, [FUSE_LSEEK] = do_lseek,
};

/* Copies up to `length` bytes out of `pieces` or into them, and moves past those. */
static void transfer(struct pieces *pieces, void *bytes, size_t length, bool into_pieces)
{
    for (char *cursor = bytes; length > 0 && pieces->count > 0;) {
        struct iovec *piece = pieces->first;
        size_t part = length < piece->iov_len ? length : piece->iov_len;
        memcpy(into_pieces ? piece->iov_base : cursor, into_pieces ? cursor : piece->iov_base,
               part);
        cursor += part;
        length -= part;
        *piece = (struct iovec){(char *)piece->iov_base + part, piece->iov_len - part};
        if (piece->iov_len == 0)
            *pieces = (struct pieces){piece + 1, pieces->count - 1};
    }
}

static ssize_t perform(struct call *call)
{
    uint32_t opcode = call->header.opcode;
    if (opcode >= COUNT_OF(operations) || !operations[opcode])
        return -ENOSYS;
    return call->node->fd < 0 ? -ESTALE : operations[opcode](call);
}

ssize_t share_answer(struct pieces request, struct pieces reply)
{
    static _Alignas(uint64_t) char in[SMALL_MESSAGE], out[SMALL_MESSAGE];
    struct call call = {.in = in, .out = out};
    transfer(&request, &call.header, sizeof call.header, false);
    bool reads = call.header.opcode == FUSE_READ, writes = call.header.opcode == FUSE_WRITE;
    transfer(&request, in, writes ? sizeof(struct fuse_write_in) : sizeof in, false);
    call.node = node_from_id(call.header.nodeid);
    if (call.header.opcode == FUSE_FORGET) {
        node_forget(call.node, ((const struct fuse_forget_in *)call.in)->nlookup);
        return 0;
    }

    /* The kernel gives the reply's header a piece of its own. */
    call.data = reads ? (struct pieces){reply.first + 1, reply.count - 1} : request;
    ssize_t result = perform(&call);
    if (result == LOCK_IS_BUSY)
        return SHARE_LATER;
    size_t length = result < 0 ? 0 : result;
    struct fuse_out_header header = {
        .len = sizeof header + length,
        .error = result < 0 ? (int)result : 0,
        .unique = call.header.unique,
    };
    transfer(&reply, &header, sizeof header, true);
    if (!reads)
        transfer(&reply, out, length, true);
    return header.len;
}
