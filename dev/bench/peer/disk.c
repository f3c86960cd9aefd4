/* The peers write straight to their disk, so it is put back before each sample, off the clock. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "dev/bench/peer/peer.h"

#define CHUNK_SIZE (256 * KIB)

/* CHANGES_FILE is a list of these, which spares a second copy of the root. */
struct chunk {
    uint64_t offset;
    uint8_t data[CHUNK_SIZE];
};

struct files {
    int root, disk, changes;
    struct timespec times[2]; /* the root's, which the disk has too until a guest writes to it */
    bool is_untouched;
};

#define AUTO_FILES __attribute__((cleanup(close_files)))

static void close_files(struct files *files)
{
    close_fd(&files->root);
    close_fd(&files->disk);
    close_fd(&files->changes);
}

static bool open_files(struct files *files, const char *root, int changes_flags)
{
    struct stat original, present;
    files->changes = open(CHANGES_FILE, changes_flags | O_CLOEXEC, DEFFILEMODE);
    files->root = open(root, O_RDONLY | O_CLOEXEC);
    files->disk = open(DISK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    if (fstat(files->root, &original) != 0 || fstat(files->disk, &present) != 0)
        return false;
    files->times[0] = files->times[1] = original.st_mtim;
    files->is_untouched = present.st_mtim.tv_sec == original.st_mtim.tv_sec &&
                          present.st_mtim.tv_nsec == original.st_mtim.tv_nsec;
    return true;
}

static bool mark_untouched(const struct files *files)
{
    return futimens(files->disk, files->times) == 0 && fdatasync(files->disk) == 0;
}

static uint64_t next_data(int fd, uint64_t offset)
{
    off_t found = lseek(fd, (off_t)offset, SEEK_DATA);
    return found < 0 ? DISK_BYTES : round_down((uint64_t)found, CHUNK_SIZE);
}

/* Where the disk differs from the root, notes that among the changes, or else undoes it. */
static bool compare(const struct files *files, bool notes)
{
    static uint8_t original[CHUNK_SIZE], zeros[CHUNK_SIZE];
    static struct chunk present;
    for (present.offset = 0; present.offset < DISK_BYTES;) {
        if (!io_read_at(files->root, original, CHUNK_SIZE, present.offset) ||
            !io_read_at(files->disk, present.data, CHUNK_SIZE, present.offset))
            return false;
        if (memcmp(original, present.data, CHUNK_SIZE) != 0 &&
            !(notes ? write(files->changes, &present, sizeof present) == sizeof present
                    : io_write_at(files->disk, original, CHUNK_SIZE, present.offset)))
            return false;
        present.offset += CHUNK_SIZE;
        /* Seeking is slow on the lab's files, so it is tried only where a hole is likely. */
        if (memcmp(original, zeros, CHUNK_SIZE) == 0) {
            uint64_t in_root = next_data(files->root, present.offset);
            uint64_t in_disk = next_data(files->disk, present.offset);
            present.offset = MIN(in_root, in_disk);
        }
    }
    return true;
}

static bool apply_changes(const struct files *files)
{
    static struct chunk change;
    ssize_t length = 0;
    while (files->changes >= 0 && (length = read(files->changes, &change, sizeof change)) > 0) {
        if (!io_write_at(files->disk, change.data, CHUNK_SIZE, change.offset))
            return false;
    }
    return length == 0;
}

int32_t renew_disk(const char *root, thaw_error *error)
{
    AUTO_FILES struct files files;
    if (!open_files(&files, root, O_RDONLY))
        return fail_errno(error, "cannot open %s or its copy", root);
    if (!files.is_untouched && (ftruncate(files.disk, DISK_BYTES) != 0 || !compare(&files, false) ||
                                !apply_changes(&files) || !mark_untouched(&files)))
        return fail_errno(error, "cannot copy %s", root);
    return THAW_OK;
}

int32_t keep_disk(const char *root, thaw_error *error)
{
    AUTO_FILES struct files files;
    if (!open_files(&files, root, O_WRONLY | O_CREAT | O_EXCL) || files.changes < 0 ||
        !compare(&files, true) || !mark_untouched(&files))
        return fail_errno(error, "cannot keep the changes to the peer's disk");
    return THAW_OK;
}
