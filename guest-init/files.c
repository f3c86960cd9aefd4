/* The file requests, as the child of a file job serves them. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/util.h"
#include "guest-init/accounts.h"
#include "guest-init/directories.h"
#include "guest-init/file_job.h"
#include "wire/guest_tree.h"

#define FILE_MODE 0644

/* The last lookup, since a directory's files mostly share their owner. */
struct known_name {
    uint32_t id;
    char name[NAME_MAX + 1];
};

struct job_copy {
    struct tree_copy copy;
    struct file_job *job;
};

static void make_parents(struct file_job *job, const char *path)
{
    char parent[PATH_MAX];
    if (job->flags & GUEST_FILE_PARENTS)
        job_require(job, make_parent_directories(path, parent), "make", parent);
}

static mode_t mode_or(const struct file_job *job, mode_t usual)
{
    return (mode_t)guest_number(&job->request, TAG_MODE) ?: usual;
}

static void read_file(struct file_job *job)
{
    static uint8_t chunk[GUEST_CHUNK_SIZE - GUEST_HEADER_SIZE];
    int fd = open(job->path, O_RDONLY | O_NOCTTY);
    job_require(job, fd >= 0, "open", job->path);
    ssize_t count = read(fd, chunk, 0);
    job_require(job, count == 0 || errno != EISDIR, "read", job->path);
    job_say(job, GUEST_OK);
    while ((count = read(fd, chunk, sizeof chunk)) > 0) {
        guest_begin(job->reply, GUEST_DATA);
        guest_put_plain(job->reply, chunk, (size_t)count);
        job_send(job, job->reply);
    }
    job_require(job, count == 0, "read", job->path);
    job_say(job, GUEST_END_OF_DATA);
}

/* A shared folder or /proc may refuse, which is no reason not to write. */
static void take_ownership(int fd)
{
    struct stat info;
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && fchown(fd, getuid(), getgid()) != 0)
        errno = 0;
}

static void write_file(struct file_job *job)
{
    make_parents(job, job->path);
    int flags = job->flags & GUEST_FILE_APPEND ? O_APPEND : O_TRUNC;
    int fd = open(job->path, O_WRONLY | O_CREAT | O_NOCTTY | flags, mode_or(job, FILE_MODE));
    job_require(job, fd >= 0, "create", job->path);
    if (guest_number(&job->request, TAG_PRIVILEGED))
        take_ownership(fd);
    attributes_replace(job, fd);
    job_say(job, GUEST_OK);
    for (struct guest_frame frame; job_receive(job, &frame);) {
        if (frame.type != GUEST_DATA) {
            job_require(job, close(fd) == 0, "write", job->path);
            job_say(job, GUEST_OK);
            return;
        }
        job_require(job, guest_store(fd, &frame), "write", job->path);
    }
}

static const char *name_of(struct known_name *known, uint32_t id, const char *accounts)
{
    if (*known->name && known->id == id)
        return known->name;
    struct account account;
    known->id = id;
    if (account_find(accounts, NULL, id, &account))
        snprintf(known->name, sizeof known->name, "%s", account.name);
    else
        snprintf(known->name, sizeof known->name, "%u", id);
    return known->name;
}

static bool describe(struct file_job *job, const char *path, const char *name)
{
    static struct known_name owner, group;
    struct stat info;
    char target[PATH_MAX] = "";
    if (lstat(path, &info) < 0)
        return false;
    guest_begin(job->reply, GUEST_ENTRY);
    guest_put_text(job->reply, TAG_NAME, name);
    guest_put_number(job->reply, TAG_MODE, info.st_mode);
    guest_put_number(job->reply, TAG_UID, info.st_uid);
    guest_put_number(job->reply, TAG_GID, info.st_gid);
    guest_put_number(job->reply, TAG_LENGTH, (uint64_t)info.st_size);
    guest_put_number(job->reply, TAG_TIME_NS,
                     (uint64_t)info.st_mtim.tv_sec * NS_PER_SECOND + info.st_mtim.tv_nsec);
    guest_put_text(job->reply, TAG_OWNER, name_of(&owner, info.st_uid, ACCOUNT_USERS));
    guest_put_text(job->reply, TAG_GROUP, name_of(&group, info.st_gid, ACCOUNT_GROUPS));
    if (S_ISLNK(info.st_mode) && readlink(path, target, sizeof target - 1) >= 0)
        guest_put_text(job->reply, TAG_TARGET, target);
    attributes_describe(job, path);
    return true;
}

static void stat_file(struct file_job *job)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s", job->path);
    for (size_t length = strlen(name); length > 1 && name[length - 1] == '/';)
        name[--length] = '\0';
    const char *slash = strrchr(name, '/');
    job_require(job, describe(job, job->path, slash && slash[1] ? slash + 1 : name), "find",
                job->path);
    job_say(job, GUEST_OK);
}

static int is_listed(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static void list_directory(struct file_job *job)
{
    struct dirent **entries = NULL;
    int count = chdir(job->path) < 0 ? -1 : scandir(".", &entries, is_listed, alphasort);
    job_require(job, count >= 0, "list", job->path);
    for (int i = 0; i < count; i++) {
        /* A name that has just gone is left out. */
        describe(job, entries[i]->d_name, entries[i]->d_name);
        if (job->reply->length >= GUEST_CHUNK_SIZE)
            job_send(job, job->reply);
    }
    job_say(job, GUEST_OK);
}

static void make_directory(struct file_job *job)
{
    make_parents(job, job->path);
    job_require(job, mkdir(job->path, mode_or(job, DIRECTORY_MODE)) == 0, "make", job->path);
    job_say(job, GUEST_OK);
}

static void move_file(struct file_job *job)
{
    const char *target = guest_text(&job->request, TAG_TARGET) ?: "";
    struct stat info;
    job_require(job, lstat(job->path, &info) == 0, "move", job->path);
    make_parents(job, target);
    bool moved = rename(job->path, target) == 0;
    if (!moved && errno == EXDEV)
        job_refuse(job, EINVAL, "move to", target,
                   "it is on another file system; use the command mv");
    job_require(job, moved, "move to", target);
    job_say(job, GUEST_OK);
}

static void remove_file(struct file_job *job)
{
    bool removed =
        job->flags & GUEST_FILE_RECURSIVE ? remove_recursively(job->path) : remove(job->path) == 0;
    job_require(job, removed, "remove", job->path);
    job_say(job, GUEST_OK);
}

static bool send_frames(struct tree_copy *copy, struct buffer *frames)
{
    job_send(CONTAINER_OF(copy, struct job_copy, copy)->job, frames);
    return true;
}

static bool receive_frame(struct tree_copy *copy, struct guest_frame *frame)
{
    return job_receive(CONTAINER_OF(copy, struct job_copy, copy)->job, frame);
}

static void copy_tree(struct file_job *job)
{
    struct job_copy own = {{send_frames, receive_frame, .bytes_left = UINT64_MAX}, job};
    bool inward = job->request.type == GUEST_COPY_IN;
    if (inward)
        make_parents(job, job->path);
    const char *source = guest_text(&job->request, TAG_NAME) ?: "";
    bool copied =
        inward ? tree_receive(&own.copy, source, job->path) : tree_send(&own.copy, job->path);
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s%s", job->path, own.copy.path);
    errno = own.copy.failure;
    job_require(job, copied, inward ? "copy to" : "copy", path);
    job_say(job, GUEST_OK);
}

void files_serve(struct file_job *job)
{
    static void (*const operations[])(struct file_job *) = {
        [GUEST_READ] = read_file,
        [GUEST_WRITE] = write_file,
        [GUEST_STAT] = stat_file,
        [GUEST_LIST] = list_directory,
        [GUEST_MKDIR] = make_directory,
        [GUEST_MOVE] = move_file,
        [GUEST_REMOVE] = remove_file,
        [GUEST_WATCH] = watch_serve,
        [GUEST_COPY_IN] = copy_tree,
        [GUEST_COPY_OUT] = copy_tree,
        [GUEST_CHANGES] = overlay_serve_changes,
        [GUEST_CONNECT] = tcp_port_serve,
    };
    operations[job->request.type](job);
}
