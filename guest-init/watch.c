/* Reports the changes in a directory, as the child of a file job. */
#include <dirent.h>
#include <limits.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>

#include "base/util.h"
#include "guest-init/file_job.h"

#define WATCHED (IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_DELETE_SELF)
#define EVENTS_SIZE (16 * KIB)

struct directory {
    int descriptor;
    struct directory *next;
    char prefix[]; /* "" at the top, and "a/b/" below it */
};

struct watcher {
    struct file_job *job;
    int inotify;
    bool started;
    struct directory *directories;
};

static void report(const struct watcher *watcher, enum guest_change change, const char *name)
{
    guest_begin(watcher->job->reply, GUEST_ENTRY);
    guest_put_number(watcher->job->reply, TAG_CHANGE, change);
    guest_put_text(watcher->job->reply, TAG_NAME, name);
}

static void watch_directory(struct watcher *watcher, const char *name);

/* What a new directory gained before it was watched would otherwise be missed. */
static void watch_below(struct watcher *watcher, const char *path, const char *prefix)
{
    DIR *listing = opendir(path);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        char *name;
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
            asprintf(&name, "%s%s", prefix, entry->d_name) < 0)
            continue;
        if (watcher->started)
            report(watcher, GUEST_CHANGE_CREATE, name);
        if (entry->d_type == DT_DIR)
            watch_directory(watcher, name);
        free(name);
    }
    if (listing)
        closedir(listing);
}

static void watch_directory(struct watcher *watcher, const char *name)
{
    struct file_job *job = watcher->job;
    char *path = NULL;
    size_t size = strlen(name) + sizeof "/";
    struct directory *directory = malloc(sizeof *directory + size);
    if (!directory || asprintf(&path, "%s/%s", job->path, name) < 0)
        _exit(1);
    int descriptor = inotify_add_watch(watcher->inotify, path,
                                       WATCHED | IN_ONLYDIR | IN_DONT_FOLLOW | IN_EXCL_UNLINK);
    /* One below the top may have gone again, or be closed to this user. */
    job_require(job, descriptor >= 0 || (*name && errno != ENOSPC), "watch", path);
    *directory = (struct directory){descriptor, watcher->directories};
    snprintf(directory->prefix, size, "%s%s", name, *name ? "/" : "");
    if (descriptor < 0) {
        free(directory);
    } else {
        watcher->directories = directory;
        if (job->flags & GUEST_FILE_RECURSIVE)
            watch_below(watcher, path, directory->prefix);
    }
    free(path);
}

static void forget_directory(struct watcher *watcher, const char *name)
{
    size_t length = strlen(name);
    for (struct directory **place = &watcher->directories; *place;) {
        struct directory *directory = *place;
        if (strncmp(directory->prefix, name, length) == 0 && directory->prefix[length] == '/') {
            inotify_rm_watch(watcher->inotify, directory->descriptor);
            *place = directory->next;
            free(directory);
        } else {
            place = &directory->next;
        }
    }
}

static enum guest_change change_for(uint32_t mask)
{
    if (mask & (IN_CREATE | IN_MOVED_TO))
        return GUEST_CHANGE_CREATE;
    if (mask & IN_MODIFY)
        return GUEST_CHANGE_WRITE;
    if (mask & IN_MOVED_FROM)
        return GUEST_CHANGE_RENAME;
    return mask & IN_DELETE ? GUEST_CHANGE_REMOVE : GUEST_CHANGE_CHMOD;
}

static void follow(struct watcher *watcher, const struct inotify_event *event)
{
    const struct directory *directory = watcher->directories;
    while (directory && directory->descriptor != event->wd)
        directory = directory->next;
    if (event->mask & IN_Q_OVERFLOW)
        report(watcher, GUEST_CHANGE_OVERFLOW, "");
    if (directory && !*directory->prefix && (event->mask & IN_DELETE_SELF))
        report(watcher, GUEST_CHANGE_REMOVE, ".");
    if (!directory || event->len == 0)
        return;
    char name[PATH_MAX + NAME_MAX + 1];
    snprintf(name, sizeof name, "%s%s", directory->prefix, event->name);
    enum guest_change change = change_for(event->mask);
    report(watcher, change, name);
    if (!(event->mask & IN_ISDIR) || !(watcher->job->flags & GUEST_FILE_RECURSIVE))
        return;
    if (change == GUEST_CHANGE_CREATE)
        watch_directory(watcher, name);
    else if (change == GUEST_CHANGE_REMOVE || change == GUEST_CHANGE_RENAME)
        forget_directory(watcher, name);
}

noreturn void watch_serve(struct file_job *job)
{
    static alignas(struct inotify_event) char events[EVENTS_SIZE];
    struct watcher watcher = {.job = job, .inotify = inotify_init1(IN_NONBLOCK)};
    job_require(job, watcher.inotify >= 0, "watch", job->path);
    watch_directory(&watcher, "");
    watcher.started = true;
    job_say(job, GUEST_OK);
    for (;;) {
        job_wait_for(job, watcher.inotify);
        ssize_t length = read(watcher.inotify, events, sizeof events);
        for (ssize_t offset = 0; offset < length;) {
            const struct inotify_event *event = (const struct inotify_event *)(events + offset);
            follow(&watcher, event);
            offset += (ssize_t)(sizeof *event + event->len);
        }
        job_send(job, job->reply);
    }
}
