/*
 * thaw_mount_apply. Every new file is first written under a hidden name, so a full disk or a
 * refusal changes nothing. What follows only removes and renames.
 */
#include <inttypes.h>
#include <stdio.h>

#include "base/beneath.h"
#include "base/io.h"
#include "base/string_list.h"
#include "lib/host/lock.h"
#include "lib/overlay/overlay.h"

#define CONTENT_MAX (64 * GIB)
#define STAGED_NAME_SIZE sizeof ".thaw-0123456789abcdef"
#define EXECUTABLE_BITS (S_IXUSR | S_IXGRP | S_IXOTH)
#define READABLE_BITS (S_IRUSR | S_IRGRP | S_IROTH)
#define READ_TO_EXECUTE_SHIFT 2

static bool is_written(const struct item *item)
{
    return item->state == CHANGED && is_file_or_link(item->guest.mode);
}

static bool is_removed(const struct item *item)
{
    return item && item->state == CHANGED && !is_file_or_link(item->guest.mode);
}

/* Opens the directory whose path is the first `length` bytes of `path`. */
static int open_ancestor(const struct overlay *overlay, const char *path, size_t length)
{
    path_t ancestor;
    path_format(ancestor, "./%.*s", (int)length, path);
    return open_beneath(overlay->root, ancestor, O_PATH | O_DIRECTORY, 0);
}

/* Of the path's directory, given the length of the path. 0 stands for the root. */
static size_t parent_length(const char *path, size_t length)
{
    const char *slash = memrchr(path, '/', length);
    return slash ? (size_t)(slash - path) : 0;
}

static int open_parent(const struct overlay *overlay, const struct item *item)
{
    return open_ancestor(overlay, item->path, parent_length(item->path, strlen(item->path)));
}

/* ---- Refusing ---- */

static bool will_be_empty(const struct overlay *overlay, const struct item *directory)
{
    AUTO_CLOSE int fd = open_beneath(overlay->root, directory->path, O_RDONLY | O_DIRECTORY, 0);
    AUTO_STRINGS char **names = fd < 0 ? NULL : list_directory(fd, ".");
    for (size_t i = 0; names && names[i]; i++) {
        path_t path;
        const struct item *item =
            item_find(overlay, path_format(path, "%s/%s", directory->path, names[i]));
        if (!is_removed(item) && !(item && item->loses_directory && will_be_empty(overlay, item)))
            return false;
    }
    return true;
}

/* By something that stays, as when Git ignores it. */
static bool is_obstructed(const struct overlay *overlay, const struct item *item)
{
    for (size_t length = strlen(item->path); (length = parent_length(item->path, length));) {
        path_t path;
        const struct item *above =
            item_find(overlay, path_format(path, "%.*s", (int)length, item->path));
        if (above && is_file_or_link(above->host.mode) && !is_removed(above))
            return true;
    }
    return S_ISDIR(item->host.mode) && !(item->loses_directory && will_be_empty(overlay, item));
}

static int32_t check_host(struct overlay *overlay, thaw_error *error)
{
    AUTO_BUFFER struct buffer first = {0};
    size_t conflicts = 0;
    for (size_t i = 0; i < overlay->count; i++) {
        struct item *item = overlay->items[i];
        if (item->state != CHANGED)
            continue;
        struct item now = *item;
        TRY(item_read_host(overlay, &now, error));
        bool is_steady = S_ISDIR(item->host.mode) || now.host.stamp == item->host.stamp;
        if ((!is_steady || item_conflicts(overlay, item)) && conflicts++ == 0)
            add_quoted_path(&first, item->path);
    }
    if (conflicts == 1)
        return fail(error, THAW_E_EXISTS,
                    "%.1000s has changed on the host meanwhile, so nothing was written",
                    buffer_text(&first));
    if (conflicts > 1)
        return fail(error, THAW_E_EXISTS,
                    "%.1000s and %zu more have changed on the host meanwhile, so nothing was "
                    "written",
                    buffer_text(&first), conflicts - 1);
    return THAW_OK;
}

static int32_t check_is_possible(const struct overlay *overlay, const struct item *item,
                                 thaw_error *error)
{
    if (is_removed(item)) {
        AUTO_CLOSE int parent = open_parent(overlay, item);
        if (faccessat(parent, ".", W_OK, AT_EACCESS) < 0)
            return fail_on_path(overlay, "remove", item, error);
    }
    if (!is_written(item) || !is_obstructed(overlay, item))
        return THAW_OK;
    errno = EEXIST;
    return fail_on_path(overlay, "make room for", item, error);
}

/* ---- Staging ---- */

static const char *staged_name(char name[STAGED_NAME_SIZE], const struct item *item)
{
    snprintf(name, STAGED_NAME_SIZE, ".thaw-%016" PRIx64, item->staged_id);
    return name;
}

/* As in Git, only whether it is executable is the guest's to say. */
static bool keep_host_attributes(const struct overlay *overlay, const struct item *item, int fd)
{
    struct stat old;
    AUTO_CLOSE int present = open_beneath(overlay->root, item->path, O_PATH, 0);
    if (present < 0 || fstat(present, &old) < 0)
        return false;
    mode_t mode = old.st_mode & ACCESSPERMS;
    if (!(item->guest.mode & S_IXUSR))
        mode &= mode & S_IXUSR ? ~(mode_t)EXECUTABLE_BITS : mode;
    else if (!(mode & S_IXUSR))
        mode |= S_IXUSR | (mode & READABLE_BITS) >> READ_TO_EXECUTE_SHIFT;
    /* An ordinary user cannot give a file away, and then it becomes the caller's. */
    if (fchown(fd, old.st_uid, old.st_gid) < 0 && errno == EDQUOT)
        return false;
    return fchmod(fd, mode) == 0;
}

static bool stage(const struct overlay *overlay, struct item *item)
{
    char name[STAGED_NAME_SIZE];
    AUTO_CLOSE int directory = -1;
    size_t length = strlen(item->path);
    /* The nearest directory that exists is on the right file system. */
    do {
        length = parent_length(item->path, length);
        directory = open_ancestor(overlay, item->path, length);
    } while (directory < 0 && length > 0);
    item->staged_in = length;
    item->staged_id = random_id() ?: 1;
    if (item->target)
        return symlinkat(item->target, directory, staged_name(name, item)) == 0;
    mode_t mode = item->guest.mode & S_IXUSR ? ACCESSPERMS : DEFFILEMODE;
    AUTO_CLOSE int fd =
        open_beneath(directory, staged_name(name, item), O_WRONLY | O_CREAT | O_EXCL, mode);
    return fd >= 0 && (!S_ISREG(item->host.mode) || keep_host_attributes(overlay, item, fd)) &&
           spool_copy(overlay, &item->guest, fd);
}

static void unstage_all(const struct overlay *overlay)
{
    char name[STAGED_NAME_SIZE];
    for (size_t i = 0; i < overlay->count; i++) {
        const struct item *item = overlay->items[i];
        if (!item->staged_id)
            continue;
        AUTO_CLOSE int directory = open_ancestor(overlay, item->path, item->staged_in);
        unlinkat(directory, staged_name(name, item), 0);
    }
}

/* ---- Changing the host ---- */

static bool put_in_place(const struct overlay *overlay, struct item *item)
{
    char name[STAGED_NAME_SIZE];
    const char *last;
    AUTO_CLOSE int from = open_ancestor(overlay, item->path, item->staged_in);
    AUTO_CLOSE int to = open_parent_beneath(overlay->root, item->path, &last);
    if (from < 0 || to < 0 || renameat(from, staged_name(name, item), to, last) < 0)
        return false;
    item->staged_id = 0;
    return true;
}

static int32_t commit(struct overlay *overlay, thaw_error *error)
{
    /* Backwards, so that a directory comes after what it holds. One that is not empty stays. */
    for (size_t i = overlay->count; i-- > 0;) {
        struct item *item = overlay->items[i];
        if (!is_removed(item) && !item->loses_directory)
            continue;
        AUTO_CLOSE int parent = open_parent(overlay, item);
        if (item->loses_directory)
            unlinkat(parent, basename(item->path), AT_REMOVEDIR);
        else if (unlinkat(parent, basename(item->path), 0) < 0)
            return fail_on_path(overlay, "remove", item, error);
    }
    for (size_t i = 0; i < overlay->count; i++) {
        struct item *item = overlay->items[i];
        if (is_written(item) && !put_in_place(overlay, item))
            return fail_on_path(overlay, "write", item, error);
        if (item->state == CHANGED)
            TRY(item_read_host(overlay, item, error));
    }
    return THAW_OK;
}

static int32_t write_changes(struct overlay *overlay, thaw_error *error)
{
    /* Against another sandbox's apply. Not every file system has such locks. */
    if (!lock_file(overlay->root, overlay->deadline) && errno == ETIMEDOUT)
        return fail(error, THAW_E_TIMEOUT, "another apply is writing to %s", overlay->host_folder);
    TRY(check_host(overlay, error));
    for (size_t i = 0; i < overlay->count; i++)
        TRY(check_is_possible(overlay, overlay->items[i], error));
    for (size_t i = 0; i < overlay->count; i++) {
        if (is_written(overlay->items[i]) && !stage(overlay, overlay->items[i]))
            return fail_on_path(overlay, "write", overlay->items[i], error);
    }
    /* That may have taken a while. */
    TRY(check_host(overlay, error));
    return error_prefix(error, commit(overlay, error), "only some changes were written");
}

static char *summarise(const struct overlay *overlay)
{
    struct buffer text = {0};
    for (size_t i = 0; i < overlay->count; i++) {
        const struct item *item = overlay->items[i];
        if (item->state != CHANGED)
            continue;
        bool is_new = !is_file_or_link(item->host.mode);
        buffer_add_text(&text, is_removed(item) ? "D " : is_new ? "A " : "M ");
        add_quoted_path(&text, item->path);
        buffer_add_text(&text, "\n");
    }
    return buffer_take_text(&text);
}

int32_t thaw_mount_apply(thaw_sandbox *sandbox, const char *guest_path, int64_t timeout_ms,
                         char **summary, thaw_error *error)
{
    AUTO_OVERLAY struct overlay overlay = OVERLAY_FOR(timeout_ms, CONTENT_MAX);
    audit_call(guest_of(sandbox)->audit, "apply", guest_path, NULL);
    TRY(overlay_open(&overlay, sandbox, guest_path, error));
    AUTO_FREE char *lines = summarise(&overlay);
    if (!lines)
        return fail_no_memory(error);
    int32_t status = write_changes(&overlay, error);
    unstage_all(&overlay);
    TRY(status);
    TRY(error_prefix(error, listing_record_applied(&overlay, error),
                     "the changes were written, but the guest could not note that"));
    *summary = TAKE_POINTER(lines);
    return THAW_OK;
}
