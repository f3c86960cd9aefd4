/*
 * Nothing lands outside the destination, because every name is one component, made or opened in a
 * directory that is already open; no link is ever followed; and no existing file is written to.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/util.h"
#include "wire/guest_tree.h"

#define ENTRY_COST (4 * KIB)
#define PERMISSIONS 07777
#define PATH_ONLY (O_PATH | O_DIRECTORY | O_CLOEXEC)

struct receiver {
    struct tree_copy *copy;
    int top; /* the directory at the top of the tree, where hard links' paths start */
};

struct attributes {
    mode_t type;
    mode_t permissions;
    struct timespec times[2];
};

bool guest_store(int fd, const struct guest_frame *data)
{
    for (size_t done = 0; done < data->length;) {
        ssize_t count = write(fd, data->data + done, data->length - done);
        if (count < 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(count, 0);
    }
    return true;
}

bool tree_is_plain_name(const char *name)
{
    return name && *name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static void trim_final_slashes(char *path)
{
    for (size_t length = strlen(path); length > 0 && path[length - 1] == '/';)
        path[--length] = '\0';
}

const char *tree_path_to_remove(const char *path, char trimmed[PATH_MAX])
{
    if (snprintf(trimmed, PATH_MAX, "%s", path) >= PATH_MAX)
        return "the path is too long";
    trim_final_slashes(trimmed);
    const char *slash = strrchr(trimmed, '/');
    /* The kernel refuses these too, but only once all that they hold is gone. */
    if (!tree_is_plain_name(slash ? slash + 1 : trimmed))
        return "it is the root, or ends in '.' or '..'";
    return NULL;
}

static bool spend(struct tree_copy *copy, uint64_t bytes)
{
    if (bytes > copy->bytes_left)
        return tree_fail(copy, E2BIG);
    copy->bytes_left -= bytes;
    return true;
}

static struct attributes attributes_of(const struct tree_copy *copy,
                                       const struct guest_frame *entry)
{
    mode_t mode = (mode_t)guest_number(entry, TAG_MODE);
    mode_t dropped = copy->distrust ? S_ISUID | S_ISGID : 0;
    int64_t time_ns = (int64_t)guest_number(entry, TAG_TIME_NS);
    struct timespec modified = {time_ns / NS_PER_SECOND, time_ns % NS_PER_SECOND};
    if (modified.tv_nsec < 0)
        modified = (struct timespec){modified.tv_sec - 1, modified.tv_nsec + NS_PER_SECOND};
    return (struct attributes){
        mode & S_IFMT, mode & PERMISSIONS & ~dropped, {{.tv_nsec = UTIME_OMIT}, modified}};
}

static bool apply(struct tree_copy *copy, int fd, const struct attributes *attributes)
{
    if (fchmod(fd, attributes->permissions) < 0 || futimens(fd, attributes->times) < 0)
        return tree_fail(copy, errno);
    return true;
}

static bool receive_content(struct tree_copy *copy, int fd)
{
    for (struct guest_frame frame; copy->receive(copy, &frame);) {
        if (frame.type != GUEST_DATA)
            return frame.type == GUEST_END_OF_DATA || tree_fail(copy, EPROTO);
        if (!spend(copy, frame.length))
            return false;
        if (!guest_store(fd, &frame))
            return tree_fail(copy, errno);
    }
    return false;
}

static bool make_hard_link(const struct receiver *receiver, const char *path, int directory,
                           const char *name)
{
    char copied[PATH_MAX];
    if (*path != '/' || snprintf(copied, sizeof copied, "%s", path + 1) >= PATH_MAX)
        return tree_fail(receiver->copy, EPROTO);
    AUTO_CLOSE int holder = fcntl(receiver->top, F_DUPFD_CLOEXEC, 0);
    for (char *rest = copied; holder >= 0;) {
        const char *step = strsep(&rest, "/");
        if (!tree_is_plain_name(step))
            return tree_fail(receiver->copy, EPROTO);
        if (!rest)
            return linkat(holder, step, directory, name, 0) == 0 ||
                   tree_fail(receiver->copy, errno);
        AUTO_CLOSE int above = holder;
        holder = openat(above, step, PATH_ONLY | O_NOFOLLOW);
    }
    return tree_fail(receiver->copy, receiver->top < 0 ? EPROTO : errno);
}

/* Makes anything but a directory under a name that is free. A failure leaves nothing. */
static bool make_leaf(const struct receiver *receiver, const struct guest_frame *entry,
                      int directory, const char *name)
{
    struct tree_copy *copy = receiver->copy;
    struct attributes attributes = attributes_of(copy, entry);
    const char *target = guest_text(entry, TAG_TARGET);
    const char *earlier = guest_text(entry, TAG_PATH);
    if (attributes.type == S_IFREG && earlier)
        return make_hard_link(receiver, earlier, directory, name);
    if (attributes.type == S_IFLNK && target) {
        if (symlinkat(target, directory, name) < 0)
            return tree_fail(copy, errno);
        utimensat(directory, name, attributes.times, AT_SYMLINK_NOFOLLOW);
        return true;
    }
    if (attributes.type != S_IFREG && attributes.type != S_IFIFO)
        return tree_fail(copy, EPROTO);
    bool fifo = attributes.type == S_IFIFO;
    if (fifo && mkfifoat(directory, name, S_IRUSR | S_IWUSR) < 0)
        return tree_fail(copy, errno);
    int flags = fifo ? O_RDONLY | O_NONBLOCK : O_WRONLY | O_CREAT | O_EXCL;
    AUTO_CLOSE int fd = openat(directory, name, flags | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return tree_fail(copy, errno);
    if ((fifo || receive_content(copy, fd)) && apply(copy, fd, &attributes))
        return true;
    unlinkat(directory, name, 0);
    return false;
}

/* What is in the way stays until its replacement is whole. */
static bool receive_leaf(const struct receiver *receiver, const struct guest_frame *entry,
                         int directory, const char *name)
{
    struct stat present;
    if (fstatat(directory, name, &present, AT_SYMLINK_NOFOLLOW) < 0)
        return make_leaf(receiver, entry, directory, name);
    if (!S_ISREG(present.st_mode) && !S_ISLNK(present.st_mode) && !S_ISFIFO(present.st_mode))
        return tree_fail(receiver->copy, S_ISDIR(present.st_mode) ? EISDIR : EEXIST);
    uint64_t unique;
    char temporary[NAME_MAX];
    if (getrandom(&unique, sizeof unique, 0) < 0)
        return tree_fail(receiver->copy, errno);
    snprintf(temporary, sizeof temporary, ".thaw-%016" PRIx64, unique);
    if (!make_leaf(receiver, entry, directory, temporary))
        return false;
    bool replaced =
        renameat(directory, temporary, directory, name) == 0 || tree_fail(receiver->copy, errno);
    /* Also needed when both names were links to one file. */
    unlinkat(directory, temporary, 0);
    return replaced;
}

static bool receive_entry(struct receiver *receiver, const struct guest_frame *entry, int directory,
                          const char *name);

static bool receive_entries(struct receiver *receiver, int directory)
{
    struct tree_copy *copy = receiver->copy;
    if (copy->depth == 0)
        receiver->top = directory;
    for (struct guest_frame entry; copy->receive(copy, &entry);) {
        if (entry.type == GUEST_END_OF_DATA)
            return true;
        const char *name = guest_text(&entry, TAG_NAME);
        if (!tree_is_plain_name(name))
            return tree_fail(copy, EPROTO);
        /* The name in the path outlasts the frame. */
        if (!tree_enter(copy, name) ||
            !receive_entry(receiver, &entry, directory, strrchr(copy->path, '/') + 1))
            return false;
        tree_leave(copy);
    }
    return false;
}

static bool receive_entry(struct receiver *receiver, const struct guest_frame *entry, int directory,
                          const char *name)
{
    struct tree_copy *copy = receiver->copy;
    if (entry->type != GUEST_ENTRY)
        return tree_fail(copy, EPROTO);
    if (!spend(copy, ENTRY_COST))
        return false;
    struct attributes attributes = attributes_of(copy, entry);
    if (attributes.type != S_IFDIR)
        return receive_leaf(receiver, entry, directory, name);
    bool made = mkdirat(directory, name, S_IRWXU) == 0;
    if (!made && errno != EEXIST)
        return tree_fail(copy, errno);
    AUTO_CLOSE int fd = openat(directory, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return tree_fail(copy, errno);
    /* A directory that was there keeps its own mode and time. */
    return receive_entries(receiver, fd) && (!made || apply(copy, fd, &attributes));
}

/* Cuts `path` down to its directory, and returns its last name, which is "" for the root. */
static const char *split_path(char *path, const char **directory)
{
    trim_final_slashes(path);
    char *slash = strrchr(path, '/');
    *directory = !slash ? "." : slash == path ? "/" : path;
    if (!slash)
        return path;
    *slash = '\0';
    return slash + 1;
}

static bool ends_with_slash(const char *path)
{
    return *path && path[strlen(path) - 1] == '/';
}

static bool receive_top(struct tree_copy *copy, int directory, const char *name,
                        bool must_be_directory)
{
    struct receiver receiver = {copy, -1};
    struct guest_frame entry;
    if (directory < 0)
        return tree_fail(copy, errno);
    if (!copy->receive(copy, &entry))
        return false;
    if (must_be_directory && entry.type == GUEST_ENTRY &&
        attributes_of(copy, &entry).type != S_IFDIR)
        return tree_fail(copy, ENOTDIR);
    return receive_entry(&receiver, &entry, directory, name);
}

bool tree_receive(struct tree_copy *copy, const char *source, const char *destination)
{
    /* An earlier copy may have planted it. With a final slash, the caller vouches for it. */
    struct stat info;
    if (copy->distrust && lstat(destination, &info) == 0 && S_ISLNK(info.st_mode))
        return tree_fail(copy, ELOOP);
    AUTO_CLOSE int directory = open(destination, PATH_ONLY);
    bool into = directory >= 0;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s", into ? source : destination) >= PATH_MAX)
        return tree_fail(copy, ENAMETOOLONG);
    const char *parent;
    const char *name = split_path(path, &parent);
    if (into)
        return receive_top(copy, directory, tree_is_plain_name(name) ? name : ".", false);
    if (!tree_is_plain_name(name))
        return tree_fail(copy, ENOENT);
    directory = open(parent, PATH_ONLY);
    return receive_top(copy, directory, name, ends_with_slash(destination));
}
