/* Tells the library what an overlay has changed. docs/guest.md has the conversation. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "guest-init/file_job.h"
#include "guest-init/overlay.h"

/* From linux/mount.h, which clashes with the C library's sys/mount.h. */
#define CLONE_TREE 1

struct walk {
    struct file_job *job;
    int upper;
    int merged;
    char path[PATH_MAX]; /* "." at the top, and "./a/b" below it */
};

static void send_entry(struct walk *walk, int layer, const struct stat *status, bool hides_host)
{
    struct buffer *reply = walk->job->reply;
    char target[PATH_MAX] = "";
    guest_begin(reply, GUEST_ENTRY);
    guest_put_text(reply, TAG_PATH, walk->path + strlen("./"));
    guest_put_number(reply, TAG_MODE, overlay_is_whiteout(status) ? 0 : status->st_mode);
    guest_put_number(reply, TAG_FLAGS, hides_host ? GUEST_ENTRY_HIDES_HOST : 0);
    /* Without the inode number, which overlayfs does not keep for ever. */
    guest_put_number(reply, TAG_STAMP, share_stamp_of(status, 0));
    if (S_ISLNK(status->st_mode) && readlinkat(layer, walk->path, target, sizeof target - 1) > 0)
        guest_put_text(reply, TAG_TARGET, target);
    if (reply->length >= GUEST_CHUNK_SIZE)
        job_send(walk->job, reply);
}

static bool is_listed(const char *name)
{
    return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strcmp(name, ".git") != 0;
}

/* Below a directory that hides the host's, everything is listed as the guest sees it. */
static void walk_directory(struct walk *walk, bool hides_host)
{
    int layer = hides_host ? walk->merged : walk->upper;
    size_t length = strlen(walk->path);
    DIR *listing = fdopendir(openat(layer, walk->path, O_DIRECTORY | O_NOFOLLOW));
    job_require(walk->job, listing != NULL, "list", walk->path);
    for (struct dirent *found; listing && (found = readdir(listing)); walk->path[length] = '\0') {
        struct stat status;
        if (!is_listed(found->d_name) ||
            fstatat(dirfd(listing), found->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        size_t room = sizeof walk->path - length;
        errno = ENAMETOOLONG;
        job_require(walk->job,
                    (size_t)snprintf(walk->path + length, room, "/%s", found->d_name) < room,
                    "list", walk->path);
        bool is_directory = S_ISDIR(status.st_mode);
        bool hides = is_directory && hides_host;
        if (is_directory && !hides) {
            AUTO_CLOSE int below = openat(layer, walk->path, O_DIRECTORY | O_NOFOLLOW);
            hides = overlay_hides_host(below);
        }
        send_entry(walk, layer, &status, hides);
        if (is_directory)
            walk_directory(walk, hides);
    }
    if (listing)
        closedir(listing);
}

static void send_file(struct file_job *job, int fd, const char *path)
{
    static uint8_t chunk[GUEST_CHUNK_SIZE];
    ssize_t count;
    while ((count = read(fd, chunk, sizeof chunk)) > 0) {
        guest_begin(job->reply, GUEST_DATA);
        guest_put_plain(job->reply, chunk, (size_t)count);
        job_send(job, job->reply);
    }
    job_require(job, count == 0, "read", path);
}

static void send_content(struct walk *walk, const char *path)
{
    AUTO_CLOSE int fd = openat(walk->merged, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    job_require(walk->job, fd >= 0, "read", path);
    send_file(walk->job, fd, path);
    job_say(walk->job, GUEST_END_OF_DATA);
}

static void answer_questions(struct walk *walk)
{
    struct file_job *job = walk->job;
    AUTO_BUFFER struct buffer records = {0};
    struct guest_frame frame;
    while (job_receive(job, &frame)) {
        if (frame.type == GUEST_ENTRY) {
            send_content(walk, guest_text(&frame, TAG_PATH) ?: "");
        } else if (frame.type == GUEST_REPORT) {
            guest_begin(&records, GUEST_REPORT);
            guest_put_plain(&records, frame.data, frame.length);
        } else {
            job_require(job, overlay_append_to_journal(job->path, &records), "write the journal of",
                        job->path);
            job_say(job, GUEST_OK);
            return;
        }
    }
}

void overlay_serve_changes(struct file_job *job)
{
    char path[PATH_MAX];
    struct stat place = {0};
    struct walk walk = {.job = job, .path = "."};
    walk.upper = open(overlay_part(path, job->path, OVERLAY_UPPER), O_DIRECTORY);
    job_require(job, walk.upper >= 0 && stat(job->path, &place) == 0, "find the overlay at",
                job->path);
    /* A copy of the mount has nothing mounted within it. */
    walk.merged = S_ISDIR(place.st_mode)
                      ? (int)syscall(SYS_open_tree, AT_FDCWD, job->path, CLONE_TREE)
                      : walk.upper;
    job_require(job, walk.merged >= 0, "open", job->path);
    walk_directory(&walk, false);

    AUTO_CLOSE int journal = open(overlay_part(path, job->path, OVERLAY_JOURNAL), O_RDONLY);
    if (journal >= 0)
        send_file(job, journal, path);
    guest_begin(job->reply, GUEST_OK);
    guest_put_number(job->reply, TAG_TIME_NS, (uint64_t)overlay_since_ns(job->path));
    job_send(job, job->reply);
    answer_questions(&walk);
}
