/* Has skopeo, with its user's logins and settings, copy an image into a passing OCI layout. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/spawn.h"
#include "base/string_list.h"
#include "lib/images/source.h"

#define CHECK_INTERVAL_MS 250
#define CHECKS_PER_PROGRESS 8
#define COMPLAINT_SIZE 1024
#define MESSAGE_FIELD "msg=\""

static int32_t start_skopeo(const char *reference, const char *layout, int log, pid_t *pid,
                            int *pidfd, thaw_error *error)
{
    path_t destination;
    AUTO_FREE char *path = find_program("skopeo");
    if (!path)
        return fail(error, THAW_E_UNSUPPORTED,
                    "pulling needs skopeo; install it, or give a file from 'docker save'");
    const char *argv[] = {"skopeo",
                          "copy",
                          "--quiet",
                          "--remove-signatures",
                          "--dest-oci-accept-uncompressed-layers",
                          reference,
                          path_format(destination, "oci:%s:pulled", layout),
                          NULL};
    struct spawn skopeo = {.path = path,
                           .argv = argv,
                           .environment = environ,
                           .fds = {SPAWN_DEV_NULL, log, log},
                           .fd_count = STDERR_FILENO + 1};
    return spawn(&skopeo, pid, pidfd, error);
}

static uint64_t tree_size(const char *path)
{
    path_t inner;
    struct stat status;
    if (lstat(path, &status) != 0)
        return 0;
    if (!S_ISDIR(status.st_mode))
        return (uint64_t)status.st_size;
    uint64_t size = 0;
    char **names = list_directory(AT_FDCWD, path);
    for (size_t i = 0; names && names[i]; i++)
        size += tree_size(path_format(inner, "%s/%s", path, names[i]));
    strings_free(names);
    return size;
}

static int32_t watch(const struct image_import *import, int pidfd, const char *layout,
                     thaw_error *error)
{
    for (uint64_t checks = 1; !io_wait(pidfd, POLLIN, deadline_after_ms(CHECK_INTERVAL_MS));
         checks++) {
        uint64_t size = tree_size(layout);
        if (size > import->max_bytes)
            return fail(error, THAW_E_LIMIT, "the download is above the size limit of %g MiB",
                        (double)import->max_bytes / MIB);
        if (clock_now_ns() > import->deadline)
            return fail(error, THAW_E_TIMEOUT, "it was not pulled in time");
        if (checks % CHECKS_PER_PROGRESS == 0)
            store_progress(import->store, "pulling: %llu MiB so far", size / MIB);
    }
    return THAW_OK;
}

/* Its last line has the form: time="..." level=fatal msg="..." */
static int32_t explain(int log, thaw_error *error)
{
    char text[COMPLAINT_SIZE] = "";
    uint64_t size = 0;
    io_size(log, &size);
    size_t length = MIN(size, sizeof text - 1);
    io_read_at(log, text, length, size - length);
    while (length > 0 && strchr("\n\" ", text[length - 1]))
        text[--length] = '\0';
    text_make_printable(text);
    const char *line = strrchr(text, '\n') ? strrchr(text, '\n') + 1 : text;
    const char *message = strstr(line, MESSAGE_FIELD);
    return fail(error, THAW_E_SYSTEM, "skopeo failed: %s",
                message ? message + strlen(MESSAGE_FIELD) : line);
}

static int32_t download(const struct image_import *import, const char *reference,
                        const char *layout, thaw_error *error)
{
    pid_t pid = -1;
    AUTO_CLOSE int pidfd = -1;
    AUTO_CLOSE int log = memfd_create("skopeo", MFD_CLOEXEC);
    if (log < 0)
        return fail_errno(error, "cannot start skopeo");
    TRY(start_skopeo(reference, layout, log, &pid, &pidfd, error));

    store_progress(import->store, "pulling %s", reference);
    int32_t status = watch(import, pidfd, layout, error);
    if (status != THAW_OK)
        kill(pid, SIGKILL);
    /* Where the caller reaps all its children, the layout alone tells how it went. */
    int ending = 0;
    TEMP_FAILURE_RETRY(waitpid(pid, &ending, 0));
    return status == THAW_OK && ending != 0 ? explain(log, error) : status;
}

int32_t image_pull(struct image_import *import, const char *reference, int *root, thaw_error *error)
{
    AUTO_CLOSE_STAGING struct staging staging = STAGING_NONE;
    struct image_source layout = {.kind = SOURCE_PATH, .tag = ""};
    TRY(staging_open(import->store, &staging, error));
    path_format(layout.place, "%s/layout", staging.path);
    TRY(download(import, reference, layout.place, error));
    return image_convert(import, &layout, root, error);
}
