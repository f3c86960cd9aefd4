/* Runs thaw-image, and opens the files that it asks for. Nothing that it says is trusted. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/io.h"
#include "base/string_list.h"
#include "lib/host/helper.h"
#include "lib/images/source.h"

#define EXIT_WAIT_MS MS_PER_SECOND
#define WARM_WORDS_MAX 256

struct conversion {
    struct image_import *import;
    struct helper helper;
    int source;
    struct image_report report;
};

static bool has_entry(int directory, const char *name)
{
    return faccessat(directory, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* `docker save` leaves out "repositories" for an image with no tag. */
static bool has_saved_layers(int directory)
{
    path_t layer;
    bool found = has_entry(directory, "repositories") || has_entry(directory, "blobs");
    char **names = list_directory(directory, ".");
    for (size_t i = 0; !found && names && names[i]; i++)
        found = has_entry(directory, path_format(layer, "%s/layer.tar", names[i]));
    strings_free(names);
    return found;
}

bool image_directory_is_layout(int directory)
{
    return has_entry(directory, "oci-layout") ||
           (has_entry(directory, "index.json") && has_entry(directory, "blobs")) ||
           (has_entry(directory, "manifest.json") && has_saved_layers(directory));
}

static int32_t classify_directory(int directory, uint32_t *kind, thaw_error *error)
{
    if (has_entry(directory, "manifest.json") && has_entry(directory, "version"))
        return fail_invalid(error, "it is in skopeo's own format, so put dir: before it");
    *kind = image_directory_is_layout(directory) ? IMAGE_FROM_LAYOUT : IMAGE_FROM_TREE;
    return THAW_OK;
}

static int32_t open_source(const struct image_source *source, int *fd, uint32_t *kind,
                           thaw_error *error)
{
    struct stat status;
    *fd = source->kind == SOURCE_STDIN ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                       : open(source->place, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (*fd < 0 || fstat(*fd, &status) != 0)
        return fail_errno(error, "cannot open it");
    if (isatty(*fd))
        return fail_invalid(error, "it is a terminal, and not an archive");
    *kind = IMAGE_FROM_ARCHIVE;
    return S_ISDIR(status.st_mode) ? classify_directory(*fd, kind, error) : THAW_OK;
}

/* Only a regular file within the layout. It is looked at first, as opening a device can act. */
static int open_beneath(int directory, const char *path)
{
    path_t link;
    struct stat status;
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_BENEATH};
    AUTO_CLOSE int found = (int)syscall(SYS_openat2, directory, path, &how, sizeof how);
    if (found < 0 || fstat(found, &status) != 0)
        return -1;
    errno = ENOENT;
    if (!S_ISREG(status.st_mode))
        return -1;
    return open(path_format(link, "/proc/self/fd/%d", found), O_RDONLY | O_CLOEXEC);
}

static int32_t lend_file(struct conversion *conversion, const char *path, thaw_error *error)
{
    AUTO_CLOSE int fd = open_beneath(conversion->source, path);
    int problem = fd < 0 ? errno : 0;
    if (!io_send_message(conversion->helper.control, &problem, sizeof problem, &fd, fd >= 0,
                         conversion->import->deadline))
        return fail_errno(error, "cannot answer " IMAGE_HELPER);
    return THAW_OK;
}

static int32_t keep_setting(struct settings *settings, const struct image_report *report,
                            thaw_error *error)
{
    if (strings_count(CONST_STRINGS(settings->defaults.env)) >= METADATA_ENTRIES_MAX / 2)
        return fail(error, THAW_E_LIMIT, "it sets more than %d variables",
                    METADATA_ENTRIES_MAX / 2);
    const char *const variable[] = {report->text, NULL};
    thaw_sandbox_options given = {.env = report->type == IMAGE_ENV ? variable : NULL,
                                  .workdir = report->type == IMAGE_WORKDIR ? report->text : NULL,
                                  .user = report->type == IMAGE_USER ? report->text : NULL};
    return settings_apply_defaults(settings, &given) ? THAW_OK : fail_no_memory(error);
}

static int32_t keep_warm_word(struct settings *settings, const char *word, thaw_error *error)
{
    if (strings_count(CONST_STRINGS(settings->warm)) == WARM_WORDS_MAX)
        return fail(error, THAW_E_LIMIT, "its warm command has more than %d words", WARM_WORDS_MAX);
    return strings_add(&settings->warm, word) ? THAW_OK : fail_no_memory(error);
}

static int32_t explain_end(struct conversion *conversion, thaw_error *error)
{
    siginfo_t how;
    io_wait(conversion->helper.pidfd, POLLIN, deadline_after_ms(EXIT_WAIT_MS));
    helper_has_ended(&conversion->helper, &how);
    if (how.si_code == CLD_EXITED && how.si_status == IMAGE_EXIT_NO_MEMORY)
        return fail(error, THAW_E_LIMIT, IMAGE_HELPER " ran out of memory");
    return fail(error, THAW_E_SYSTEM, IMAGE_HELPER " ended early, with %s %d",
                how.si_code == CLD_EXITED ? "status" : "signal", how.si_status);
}

static int32_t receive_report(struct conversion *conversion, thaw_error *error)
{
    const size_t header = offsetof(struct image_report, text);
    struct image_report *report = &conversion->report;
    deadline_t deadline = conversion->import->deadline;
    if (clock_now_ns() > deadline || !io_wait(conversion->helper.control, POLLIN, deadline))
        return fail(error, THAW_E_TIMEOUT, "it was not unpacked in time");
    ssize_t length =
        io_receive_message(conversion->helper.control, report, sizeof *report - 1, NULL, NULL);
    if (length < (ssize_t)header)
        return explain_end(conversion, error);
    report->text[(size_t)length - header] = '\0';
    bool is_whole = report->type != IMAGE_ENV || strchr(report->text, '=');
    if (report->type > IMAGE_ENDED || !is_whole || (uint32_t)report->code > THAW_E_SYSTEM)
        return fail(error, THAW_E_PROTOCOL, IMAGE_HELPER " sent nonsense");
    return THAW_OK;
}

static int32_t serve(struct conversion *conversion, thaw_error *error)
{
    struct image_report *report = &conversion->report;
    for (;;) {
        TRY(receive_report(conversion, error));
        if (report->type == IMAGE_ENDED && report->code == THAW_OK)
            return THAW_OK;
        if (report->type == IMAGE_ENDED)
            return fail(error, report->code, "%s", text_make_one_line(report->text));
        if (report->type == IMAGE_PROGRESS)
            store_progress(conversion->import->store, "%s", text_make_one_line(report->text));
        else if (report->type == IMAGE_OPEN)
            TRY(lend_file(conversion, report->text, error));
        else if (report->type == IMAGE_WARM)
            TRY(keep_warm_word(&conversion->import->settings, report->text, error));
        else
            TRY(keep_setting(&conversion->import->settings, report, error));
    }
}

int32_t image_convert(struct image_import *import, const struct image_source *source, int *root,
                      thaw_error *error)
{
    struct image_request request = {.max_bytes = import->max_bytes};
    AUTO_CLOSE int input = -1;
    AUTO_CLOSE int spool = -1;
    AUTO_CLOSE int output = -1;
    snprintf(request.tag, sizeof request.tag, "%s", source->tag);
    path_format(request.workdir, "%s", import->workdir ? import->workdir : "");
    TRY(open_source(source, &input, &request.kind, error));
    TRY(store_scratch_file(import->store, &spool, error));
    TRY(store_scratch_file(import->store, &output, error));

    struct conversion conversion = {.import = import, .source = input};
    int fds[] = {[IMAGE_SPOOL_FD] = spool, [IMAGE_OUTPUT_FD] = output, [IMAGE_SOURCE_FD] = input};
    size_t fd_count = request.kind == IMAGE_FROM_LAYOUT ? IMAGE_SOURCE_FD : IMAGE_FD_COUNT;
    TRY(helper_spawn(&conversion.helper, import->store->support, IMAGE_HELPER, error));
    int32_t status = io_send_message(conversion.helper.control, &request, sizeof request, fds,
                                     fd_count, import->deadline)
                         ? serve(&conversion, error)
                         : explain_end(&conversion, error);
    helper_close(&conversion.helper);
    if (status == THAW_OK)
        *root = take_fd(&output);
    return status;
}
