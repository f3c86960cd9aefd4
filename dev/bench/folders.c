/* One Git repository: shared, under an overlay, on the guest's disk, and under QEMU's virtiofsd. */
#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/io.h"
#include "dev/bench/bench.h"
#include "dev/bench/folder_work.h"

#define DIRECTORIES 500
#define FILES_IN_EACH 20
#define LINES_IN_EACH 20
#define ON_DISK_SNAPSHOT "project"
#define LISTENER_FD 3

static bool make_file(const char *path)
{
    /* Git reads any file that is as young as its index, every time. */
    static const struct timespec long_ago[] = {{.tv_sec = 1}, {.tv_sec = 1}};
    AUTO_BUFFER struct buffer text = {0};
    for (int line = 0; line < LINES_IN_EACH; line++)
        buffer_print(&text, "line %d of %s\n", line, basename(path));
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, DEFFILEMODE);
    return io_write_at(fd, text.data, text.length, 0) && futimens(fd, long_ago) == 0;
}

/* Makes it on first use. */
static int32_t find_project(struct bench *bench, path_t project, thaw_error *error)
{
    static const char commit[] =
        "cd \"$0\"; unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE;"
        "export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1; git init --quiet; git add .;"
        "git -c user.name=thaw -c user.email= -c gc.auto=0 commit --quiet --message=files;"
        "git repack -adq; : >" UNTRACKED_FILE;
    path_t path;
    AUTO_BUFFER struct buffer output = {0};
    path_format(project, "%s/project", bench->folder);
    if (access(path_format(path, "%s/" UNTRACKED_FILE, project), F_OK) == 0)
        return THAW_OK;
    for (int directory = 0; directory < DIRECTORIES; directory++) {
        TRY(make_directories(path_format(path, "%s/%d", project, directory), error));
        for (int file = 0; file < FILES_IN_EACH; file++) {
            if (!make_file(path_format(path, "%s/%d/%d.c", project, directory, file)))
                return fail_system(error, "cannot write %s", path);
        }
    }
    return capture_program((const char *const[]){"/bin/sh", "-ec", commit, project, NULL}, &output,
                           error);
}

static void record_figures(struct bench *bench, const struct row *row,
                           const double figures[FOLDER_FIGURES])
{
    double mib = (double)bench->transfer_bytes / MIB;
    record(bench, row, NULL, "ms", figures[SECOND_STATUS_MS]);
    record(bench, row, "first", "ms", figures[FIRST_STATUS_MS]);
    record(bench, row, "write", "MiB/s", mib / figures[WRITE_MS] * MS_PER_SECOND);
    record(bench, row, "read", "MiB/s", mib / figures[READ_MS] * MS_PER_SECOND);
}

static int32_t work_in(struct bench *bench, const struct row *row, thaw_sandbox *sandbox,
                       thaw_error *error)
{
    double figures[FOLDER_FIGURES];
    TRY(time_folder_work(sandbox, bench->transfer_bytes, figures, error));
    record_figures(bench, row, figures);
    return THAW_OK;
}

static void note_length(void *length, const thaw_file_info *info)
{
    *(uint64_t *)length = info->length;
}

/* From a write on the host until the guest, which had cached the file's length, gives the new. */
static int32_t time_edit(thaw_sandbox *sandbox, const char *project, double *ms, thaw_error *error)
{
    const char *in_guest = PROJECT_IN_GUEST "/" UNTRACKED_FILE;
    path_t path;
    uint64_t before, length;
    TRY(thaw_file_stat(sandbox, in_guest, NULL, note_length, &before, error));
    double began = clock_now_ms();
    AUTO_CLOSE int fd =
        open(path_format(path, "%s/" UNTRACKED_FILE, project), O_WRONLY | O_CLOEXEC);
    if (!io_write_at(fd, "\n", 1, before))
        return fail_system(error, "cannot write %s", path);
    do {
        TRY(thaw_file_stat(sandbox, in_guest, NULL, note_length, &length, error));
        *ms = clock_now_ms() - began;
    } while (length == before && *ms < PATIENCE_MS);
    return length == before ? fail(error, THAW_E_TIMEOUT, "the guest missed an edit") : THAW_OK;
}

static int32_t sample_mount(struct bench *bench, const struct row *row, uint32_t mode,
                            thaw_error *error)
{
    path_t project;
    double edit_ms = 0;
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    TRY(find_project(bench, project, error));
    thaw_mount mount = {sizeof mount, mode, project, PROJECT_IN_GUEST};
    thaw_sandbox_options options = {.size = sizeof options,
                                    .mounts = (const thaw_mount *const[]){&mount, NULL}};
    TRY(thaw_sandbox_create(bench->store, &options, &sandbox, error));
    TRY(work_in(bench, row, sandbox, error));
    TRY(time_edit(sandbox, project, &edit_ms, error));
    record(bench, row, "edit", "ms", edit_ms);
    return THAW_OK;
}

int32_t sample_share(struct bench *bench, const struct row *row, thaw_error *error)
{
    return sample_mount(bench, row, THAW_MOUNT_READ_WRITE, error);
}

int32_t sample_overlay(struct bench *bench, const struct row *row, thaw_error *error)
{
    return sample_mount(bench, row, THAW_MOUNT_OVERLAY, error);
}

static int32_t store_copy_of_project(struct bench *bench, thaw_error *error)
{
    path_t project;
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    TRY(find_project(bench, project, error));
    TRY(thaw_sandbox_create(bench->store, NULL, &sandbox, error));
    TRY(thaw_copy_in(sandbox, project, PROJECT_IN_GUEST, NULL, error));
    /* The copies have other inodes than the index has noted. */
    TRY(time_script(sandbox, "git -C " PROJECT_IN_GUEST " update-index --refresh", "", NULL,
                    error));
    return thaw_sandbox_snapshot(sandbox, ON_DISK_SNAPSHOT, PATIENCE_MS, error);
}

int32_t sample_own_disk(struct bench *bench, const struct row *row, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    thaw_entry entry = {.size = sizeof entry};
    thaw_sandbox_options options = {.size = sizeof options, .from = ON_DISK_SNAPSHOT};
    if (thaw_store_stat(bench->store, ON_DISK_SNAPSHOT, &entry, NULL) != THAW_OK)
        TRY(store_copy_of_project(bench, error));
    TRY(thaw_sandbox_create(bench->store, &options, &sandbox, error));
    return work_in(bench, row, sandbox, error);
}

static int32_t start_virtiofsd(struct bench *bench, const char *cache, pid_t *pid,
                               thaw_error *error)
{
    path_t project, path;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    TRY(find_project(bench, project, error));
    unlink(path_format(path, "%s/" VIRTIOFSD_SOCKET, bench->folder));
    if (strlen(path) >= sizeof address.sun_path)
        return fail_invalid(error, "%s is too long for a socket's address", path);
    memcpy(address.sun_path, path, strlen(path));
    AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, 1) != 0)
        return fail_system(error, "cannot listen on %s", path);
    const char *program = bench->peers[VIRTIOFSD];
    struct spawn server = {
        .path = program,
        .argv = (const char *const[]){program, "--fd=3", "--log-level=error", "--shared-dir",
                                      project, "--cache", cache, NULL},
        .fds = {SPAWN_DEV_NULL, SPAWN_DEV_NULL, SPAWN_INHERIT, [LISTENER_FD] = listener},
        .fd_count = LISTENER_FD + 1,
        .death_signal = SIGKILL,
    };
    return spawn(&server, pid, NULL, error);
}

static int32_t sample_qemu(struct bench *bench, const struct row *row, const char *cache,
                           thaw_error *error)
{
    pid_t server;
    double figures[FOLDER_FIGURES];
    TRY(start_virtiofsd(bench, cache, &server, error));
    int32_t status = ask_peer(bench, row, QEMU, figures, COUNT_OF(figures), error);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    if (status == THAW_OK)
        record_figures(bench, row, figures);
    return status;
}

int32_t sample_virtiofsd(struct bench *bench, const struct row *row, thaw_error *error)
{
    return sample_qemu(bench, row, "auto", error);
}

/* With this setting its guest does not see the host's edits. */
int32_t sample_virtiofsd_cached(struct bench *bench, const struct row *row, thaw_error *error)
{
    return sample_qemu(bench, row, "always", error);
}
