#include <dirent.h>
#include <fcntl.h>
#include <search.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/util.h"
#include "wire/guest_tree.h"

#define CONTENT_CHUNK (GUEST_CHUNK_SIZE - GUEST_HEADER_SIZE)

struct sender {
    struct tree_copy *copy;
    struct buffer frames;
    void *linked; /* a search tree of the files that have more names */
    uint8_t chunk[CONTENT_CHUNK];
};

struct linked_file {
    dev_t device;
    ino_t inode;
    char path[];
};

bool tree_fail(struct tree_copy *copy, int number)
{
    copy->failure = number;
    return false;
}

bool tree_enter(struct tree_copy *copy, const char *name)
{
    size_t used = strlen(copy->path);
    size_t size = strlen(name) + 1;
    if (copy->depth == TREE_DEPTH_MAX || size > NAME_MAX + 1 || used + size >= sizeof copy->path)
        return tree_fail(copy, ENAMETOOLONG);
    copy->path[used] = '/';
    memcpy(copy->path + used + 1, name, size);
    copy->depth++;
    return true;
}

void tree_leave(struct tree_copy *copy)
{
    *strrchr(copy->path, '/') = '\0';
    copy->depth--;
}

static bool flush(struct sender *sender)
{
    if (sender->frames.failed)
        return tree_fail(sender->copy, ENOMEM);
    return sender->copy->send(sender->copy, &sender->frames);
}

/* Small files travel together. */
static bool flush_if_full(struct sender *sender)
{
    return sender->frames.length < GUEST_CHUNK_SIZE || flush(sender);
}

static int compare_files(const void *left, const void *right)
{
    return memcmp(left, right, offsetof(struct linked_file, path));
}

/* The path under which the same file was sent before, or NULL. */
static const char *earlier_name(struct sender *sender, const struct stat *info)
{
    size_t size = strlen(sender->copy->path) + 1;
    struct linked_file *file = info->st_nlink > 1 ? calloc(1, sizeof *file + size) : NULL;
    if (!file)
        return NULL;
    file->device = info->st_dev;
    file->inode = info->st_ino;
    memcpy(file->path, sender->copy->path, size);
    struct linked_file **found = tsearch(file, &sender->linked, compare_files);
    if (found && *found == file)
        return NULL;
    free(file);
    return found ? (*found)->path : NULL;
}

static bool send_content(struct sender *sender, int directory, const char *name)
{
    AUTO_CLOSE int fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return tree_fail(sender->copy, errno);
    for (ssize_t count; (count = read(fd, sender->chunk, sizeof sender->chunk)) != 0;) {
        if (count < 0)
            return tree_fail(sender->copy, errno);
        guest_begin(&sender->frames, GUEST_DATA);
        guest_put_plain(&sender->frames, sender->chunk, (size_t)count);
        if (!flush_if_full(sender))
            return false;
    }
    guest_begin(&sender->frames, GUEST_END_OF_DATA);
    return true;
}

static bool send_link_target(struct sender *sender, int directory, const char *name)
{
    ssize_t length = readlinkat(directory, name, (char *)sender->chunk, PATH_MAX);
    if (length < 0)
        return tree_fail(sender->copy, errno);
    sender->chunk[length] = '\0';
    guest_put_text(&sender->frames, TAG_TARGET, (char *)sender->chunk);
    return true;
}

static bool send_entry(struct sender *sender, int directory, const char *name);

static bool send_entries(struct sender *sender, DIR *listing)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry)
            return errno == 0 || tree_fail(sender->copy, errno);
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        if (!tree_enter(sender->copy, entry->d_name) ||
            !send_entry(sender, dirfd(listing), entry->d_name) || !flush_if_full(sender))
            return false;
        tree_leave(sender->copy);
    }
}

static bool send_directory(struct sender *sender, int directory, const char *name)
{
    int fd = openat(directory, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing) {
        close_fd(&fd);
        return tree_fail(sender->copy, errno);
    }
    bool sent = send_entries(sender, listing);
    closedir(listing);
    guest_begin(&sender->frames, GUEST_END_OF_DATA);
    return sent;
}

static bool send_entry(struct sender *sender, int directory, const char *name)
{
    struct stat info;
    if (fstatat(directory, name, &info, AT_SYMLINK_NOFOLLOW) < 0)
        return tree_fail(sender->copy, errno);
    if (S_ISSOCK(info.st_mode) || S_ISCHR(info.st_mode) || S_ISBLK(info.st_mode))
        return sender->copy->depth > 0 || tree_fail(sender->copy, EOPNOTSUPP);
    guest_begin(&sender->frames, GUEST_ENTRY);
    guest_put_text(&sender->frames, TAG_NAME, sender->copy->depth > 0 ? name : NULL);
    guest_put_number(&sender->frames, TAG_MODE, info.st_mode);
    guest_put_number(&sender->frames, TAG_TIME_NS,
                     (uint64_t)info.st_mtim.tv_sec * NS_PER_SECOND + info.st_mtim.tv_nsec);
    if (S_ISDIR(info.st_mode))
        return send_directory(sender, directory, name);
    if (S_ISLNK(info.st_mode))
        return send_link_target(sender, directory, name);
    if (S_ISFIFO(info.st_mode))
        return true;
    const char *earlier = earlier_name(sender, &info);
    guest_put_text(&sender->frames, TAG_PATH, earlier);
    return earlier || send_content(sender, directory, name);
}

bool tree_send(struct tree_copy *copy, const char *source)
{
    struct sender *sender = calloc(1, sizeof *sender);
    if (!sender)
        return tree_fail(copy, ENOMEM);
    sender->copy = copy;
    bool sent = send_entry(sender, AT_FDCWD, source) && flush(sender);
    tdestroy(sender->linked, free);
    buffer_free(&sender->frames);
    free(sender);
    return sent;
}
