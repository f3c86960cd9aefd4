/*
 * Has the host's Git say what is ignored, and write the patch. For the patch it gets both sides as
 * commits of a scratch repository, so none of the guest's paths is ever made on the host.
 */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/beneath.h"
#include "base/io.h"
#include "base/spawn.h"
#include "base/string_list.h"
#include "lib/host/helper.h"
#include "lib/overlay/overlay.h"

#define COMPLAINT_SIZE 512
#define NONE_IGNORED_STATUS 1
#define IGNORE_FILE ".gitignore"
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct git_call {
    const char *const *words;
    const char *work_tree;
    bool uses_host_repository; /* or else the scratch one */
    bool uses_user_settings;
    int input;       /* read from its start, or SPAWN_DEV_NULL */
    int good_status; /* besides 0 */
};

static bool make_repository(const struct overlay *overlay, path_t repository)
{
    static const char head[] = "ref: refs/heads/none\n";
    if (mkdir(path_format(repository, "%s/git", overlay->scratch), S_IRWXU) < 0)
        return errno == EEXIST;
    AUTO_CLOSE int folder = open(repository, O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = openat(folder, "HEAD", O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR);
    return io_write_at(fd, head, strlen(head), 0) && mkdirat(folder, "objects", S_IRWXU) == 0 &&
           mkdirat(folder, "refs", S_IRWXU) == 0;
}

static bool make_environment(const struct git_call *call, const char *repository, char ***list)
{
    bool is_whole = strings_set(list, "PATH", getenv("PATH"));
    if (call->uses_user_settings)
        is_whole &= strings_set(list, "HOME", getenv("HOME")) &&
                    strings_set(list, "XDG_CONFIG_HOME", getenv("XDG_CONFIG_HOME"));
    else
        is_whole &= strings_set(list, "GIT_CONFIG_NOSYSTEM", "1");
    if (!call->uses_host_repository)
        is_whole &= strings_set(list, "GIT_DIR", repository) &&
                    strings_set(list, "GIT_WORK_TREE", call->work_tree);
    return is_whole;
}

static int32_t await_git(const struct overlay *overlay, struct helper *git,
                         const struct git_call *call, int complaints, thaw_error *error)
{
    siginfo_t how = {0};
    char complaint[COMPLAINT_SIZE] = "";
    bool has_ended = io_wait(git->pidfd, POLLIN, overlay->deadline) && helper_has_ended(git, &how);
    helper_close(git);
    if (!has_ended)
        return fail(error, THAW_E_TIMEOUT, "git %s did not end in time", call->words[0]);
    io_read_at(complaints, complaint, sizeof complaint - 1, 0);
    complaint[strcspn(complaint, "\n")] = '\0';
    /* A caller that reaps all its children leaves only the complaint to go by. */
    bool is_good = how.si_pid ? how.si_code == CLD_EXITED &&
                                    (how.si_status == 0 || how.si_status == call->good_status)
                              : !starts_with(complaint, "fatal");
    if (is_good)
        return THAW_OK;
    return fail(error, THAW_E_SYSTEM, "git %s failed: %s", call->words[0],
                text_make_one_line(complaint));
}

static int32_t read_output(int fd, struct buffer *output, thaw_error *error)
{
    uint64_t size = 0;
    uint8_t *room = io_size(fd, &size) ? buffer_reserve(output, size) : NULL;
    if (!room || !io_read_at(fd, room, size, 0))
        return fail_no_memory(error);
    output->length += size;
    return THAW_OK;
}

static int32_t run_git(const struct overlay *overlay, const struct git_call *call,
                       struct buffer *output, thaw_error *error)
{
    path_t repository;
    AUTO_FREE char *program = find_program("git");
    AUTO_STRINGS char **argv = NULL;
    AUTO_STRINGS char **environment = NULL;
    if (!program)
        return fail(error, THAW_E_UNSUPPORTED,
                    "an overlay's changes are found with git, which is not in the host's PATH");
    AUTO_CLOSE int printed = memfd_create("git", MFD_CLOEXEC);
    AUTO_CLOSE int complaints = memfd_create("git", MFD_CLOEXEC);
    if (printed < 0 || complaints < 0 || !make_repository(overlay, repository))
        return fail_errno(error, "cannot prepare to run git");
    /* The one setting by which these commands would run a program of the repository's choice. */
    const char *const *start =
        WORDS("git", "-c", "core.fsmonitor=", "-C", call->work_tree ?: overlay->scratch);
    if (!strings_add_all(&argv, start) || !strings_add_all(&argv, call->words) ||
        !make_environment(call, repository, &environment))
        return fail_no_memory(error);
    lseek(call->input, 0, SEEK_SET);
    struct spawn command = {
        .path = program,
        .argv = CONST_STRINGS(argv),
        .environment = environment,
        .fds = {call->input, printed, complaints},
        .fd_count = 3,
        .closes_other_fds = true,
    };
    struct helper git = HELPER_NONE;
    TRY(spawn(&command, &git.pid, &git.pidfd, error));
    TRY(await_git(overlay, &git, call, complaints, error));
    return read_output(printed, output, error);
}

/* ---- What is ignored ---- */

/* Steps through a list of texts that each end with NUL. */
static const char *next_path(const struct buffer *list, size_t *offset)
{
    if (*offset >= list->length)
        return NULL;
    const char *path = buffer_text(list) + *offset;
    *offset += strlen(path) + 1;
    return path;
}

static int32_t drop_ignored(struct overlay *overlay, struct git_call call, bool only_new,
                            thaw_error *error)
{
    /* With this before it, no name is taken for a pattern's magic. */
    static const char here[] = "./";
    AUTO_BUFFER struct buffer asked = {0};
    AUTO_BUFFER struct buffer ignored = {0};
    for (size_t i = 0; i < overlay->count; i++) {
        const struct item *item = overlay->items[i];
        if (item->state != CHANGED || item->is_tracked || item->is_beyond_link ||
            (only_new && is_file_or_link(item->host.mode)))
            continue;
        buffer_add_text(&asked, here);
        buffer_add(&asked, item->path, strlen(item->path) + 1);
    }
    if (asked.failed)
        return fail_no_memory(error);
    if (asked.length == 0)
        return THAW_OK;
    AUTO_CLOSE int input = memfd_create("paths", MFD_CLOEXEC);
    if (!io_write_at(input, asked.data, asked.length, 0))
        return fail_errno(error, "cannot prepare to run git");
    call.words = WORDS("check-ignore", "--no-index", "--stdin", "-z");
    call.input = input;
    call.good_status = NONE_IGNORED_STATUS;
    TRY(run_git(overlay, &call, &ignored, error));
    size_t offset = 0;
    for (const char *path; (path = next_path(&ignored, &offset));) {
        struct item *item = item_find(overlay, path + (starts_with(path, here) ? strlen(here) : 0));
        if (item)
            item->state = UNTOUCHED;
    }
    return THAW_OK;
}

/* A folder with nothing tracked in it follows its own rules, and not those of a repository above.
 */
static int32_t drop_ignored_by_host(struct overlay *overlay, thaw_error *error)
{
    AUTO_BUFFER struct buffer tracked = {0};
    struct git_call call = {.words = WORDS("ls-files", "-z"),
                            .work_tree = overlay->host_folder,
                            .uses_host_repository = true,
                            .uses_user_settings = true,
                            .input = SPAWN_DEV_NULL};
    int32_t status = run_git(overlay, &call, &tracked, error);
    if (status != THAW_E_SYSTEM)
        TRY(status);
    size_t offset = 0;
    for (const char *path; (path = next_path(&tracked, &offset));) {
        struct item *item = item_find(overlay, path);
        if (item)
            item->is_tracked = true;
    }
    call.uses_host_repository = tracked.length > 0;
    return drop_ignored(overlay, call, false, error);
}

static int32_t copy_ignore_file(struct overlay *overlay, struct item *item, int tree,
                                thaw_error *error)
{
    const char *name;
    TRY(listing_spool_content(overlay, item, error));
    AUTO_CLOSE int parent = open_parent_beneath(tree, item->path, &name);
    AUTO_CLOSE int fd = open_beneath(parent, name, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR);
    if (fd < 0 || !spool_copy(overlay, &item->guest, fd))
        return fail_errno(error, "cannot write in %s", overlay->scratch);
    return THAW_OK;
}

/* Tools put a .gitignore into their caches. Such rules can hide only files that are new. */
static int32_t drop_ignored_by_guest(struct overlay *overlay, thaw_error *error)
{
    path_t folder;
    bool has_rules = false;
    mkdir(path_format(folder, "%s/tree", overlay->scratch), S_IRWXU);
    AUTO_CLOSE int tree = open(folder, O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; i < overlay->count; i++) {
        struct item *item = overlay->items[i];
        if (!S_ISREG(item->guest.mode) || strcmp(basename(item->path), IGNORE_FILE) != 0)
            continue;
        TRY(copy_ignore_file(overlay, item, tree, error));
        has_rules = true;
    }
    if (!has_rules)
        return THAW_OK;
    return drop_ignored(overlay, (struct git_call){.work_tree = folder}, true, error);
}

int32_t git_drop_ignored(struct overlay *overlay, thaw_error *error)
{
    TRY(drop_ignored_by_host(overlay, error));
    return drop_ignored_by_guest(overlay, error);
}

/* ---- The patch ---- */

static const char *git_mode(uint32_t mode)
{
    return S_ISLNK(mode) ? "120000" : mode & S_IXUSR ? "100755" : "100644";
}

static bool write_commit(const struct overlay *overlay, int stream, bool is_guest)
{
    bool is_written = dprintf(stream, "commit refs/heads/%s\ncommitter thaw <> 0 +0000\ndata 0\n",
                              is_guest ? "guest" : "host") > 0;
    for (size_t i = 0; is_written && i < overlay->count; i++) {
        const struct item *item = overlay->items[i];
        const struct version *version = is_guest ? &item->guest : &item->host;
        if (item->state != CHANGED || !is_file_or_link(version->mode))
            continue;
        AUTO_BUFFER struct buffer path = {0};
        add_quoted_path(&path, item->path);
        is_written = !path.failed &&
                     dprintf(stream, "M %s inline %s\ndata %" PRIu64 "\n", git_mode(version->mode),
                             buffer_text(&path), version->length) > 0 &&
                     spool_copy(overlay, version, stream) && dprintf(stream, "\n") > 0;
    }
    return is_written;
}

int32_t git_make_patch(struct overlay *overlay, struct buffer *patch, thaw_error *error)
{
    path_t path;
    AUTO_BUFFER struct buffer unused = {0};
    AUTO_CLOSE int stream = open(path_format(path, "%s/commits", overlay->scratch),
                                 O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (stream < 0 || !write_commit(overlay, stream, false) || !write_commit(overlay, stream, true))
        return fail_errno(error, "cannot write in %s", overlay->scratch);
    struct git_call import = {.words = WORDS("fast-import", "--quiet"), .input = stream};
    struct git_call compare = {
        .words = WORDS("diff-tree", "--patch", "--binary", "--no-renames", "host", "guest", "--"),
        .input = SPAWN_DEV_NULL};
    TRY(run_git(overlay, &import, &unused, error));
    return run_git(overlay, &compare, patch, error);
}
