#include "lib/share/server.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/beneath.h"
#include "base/files.h"
#include "base/io.h"
#include "wire/share.h"

#define ANSWER_MS 30000
#define FOLLOW_INTERVAL_MS 250
#define STOP_MS 1000

struct share_server {
    struct helper helper;
    bool is_writable;

    /* Of a single file. The server cannot see its directory, so a thread looks for a new one. */
    char *host_path;
    struct stat served;
    pthread_t follower;
    bool has_follower;
};

int32_t share_open_root(const char *path, bool is_writable, int *root, bool *is_file,
                        thaw_error *error)
{
    struct stat status;
    AUTO_CLOSE int found = open_without_links(AT_FDCWD, path, O_PATH);
    if (found < 0 && errno == ELOOP)
        return fail_invalid(error, "cannot share %s: it has come to lead through a symbolic link",
                            path);
    if (found < 0 || fstat(found, &status) < 0)
        return fail_errno(error, "cannot share %s", path);
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return fail_invalid(error, "cannot share %s: it is neither a folder nor a regular file",
                            path);
    int access = is_writable && S_ISREG(status.st_mode) ? O_RDWR : O_RDONLY;
    AUTO_CLOSE int opened = open_without_links(AT_FDCWD, path, access | O_NONBLOCK | O_NOCTTY);
    if (opened < 0)
        return fail_errno(error, "cannot share %s", path);
    if (!are_same_file(opened, found))
        return fail(error, THAW_E_NOT_FOUND, "cannot share %s: it was replaced just now", path);
    *is_file = S_ISREG(status.st_mode);
    *root = take_fd(&opened);
    return THAW_OK;
}

/* An editor saves by renaming a new file over the old one. */
static void *follow_file(void *argument)
{
    struct share_server *server = argument;
    int control = server->helper.control;
    while (!io_wait(control, 0, deadline_after_ms(FOLLOW_INTERVAL_MS))) {
        AUTO_CLOSE int fd = -1;
        bool is_file = false;
        struct stat named;
        if (lstat(server->host_path, &named) < 0 ||
            (named.st_dev == server->served.st_dev && named.st_ino == server->served.st_ino))
            continue;
        share_open_root(server->host_path, server->is_writable, &fd, &is_file, NULL);
        if (is_file && io_send_message(control, "", 1, &fd, 1, 0))
            fstat(fd, &server->served);
    }
    return NULL;
}

static int32_t greet(struct share_server *server, const struct share_server_setup *setup,
                     deadline_t deadline, thaw_error *error)
{
    struct share_start start = {setup->is_writable, setup->required_jail, setup->is_passthrough};
    int fds[SHARE_START_FDS] = {[SHARE_ROOT_FD] = setup->root, [SHARE_STREAM_FD] = setup->stream};
    int control = server->helper.control;
    thaw_error answer;
    deadline = MIN(deadline, deadline_after_ms(ANSWER_MS));
    if (!io_send_message(control, &start, sizeof start, fds, COUNT_OF(fds), deadline) ||
        !io_wait(control, POLLIN, deadline))
        return fail_errno(error, "cannot start " SHARE_HELPER);
    /* It has read nothing from the guest yet, so its word can be taken. */
    if (io_receive_message(control, &answer, sizeof answer, NULL, NULL) != sizeof answer)
        return fail(error, THAW_E_SYSTEM, SHARE_HELPER " ended as it started");
    answer.message[sizeof answer.message - 1] = '\0';
    return answer.code == THAW_OK ? THAW_OK : fail(error, answer.code, "%s", answer.message);
}

static int32_t start(struct share_server *server, const struct share_server_setup *setup,
                     deadline_t deadline, thaw_error *error)
{
    TRY(helper_spawn(&server->helper, setup->support, SHARE_HELPER, error));
    TRY(greet(server, setup, deadline, error));
    if (fstat(setup->root, &server->served) < 0 || !S_ISREG(server->served.st_mode))
        return THAW_OK;
    server->host_path = strdup(setup->host_path);
    if (!server->host_path)
        return fail_no_memory(error);
    TRY(start_thread(&server->follower, follow_file, server, error));
    server->has_follower = true;
    return THAW_OK;
}

int32_t share_server_start(const struct share_server_setup *setup, struct share_server **server,
                           deadline_t deadline, thaw_error *error)
{
    struct share_server *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (struct share_server){.helper = HELPER_NONE, .is_writable = setup->is_writable};
    int32_t status = start(made, setup, deadline, error);
    if (status == THAW_OK)
        *server = made;
    else
        share_server_stop(made);
    return status;
}

int share_server_fd(const struct share_server *server)
{
    return server->helper.pidfd;
}

enum share_server_state share_server_state(const struct share_server *server)
{
    siginfo_t how;
    if (!helper_has_ended(&server->helper, &how))
        return SHARE_SERVER_RUNS;
    return how.si_code == CLD_EXITED ? SHARE_SERVER_DISMISSED : SHARE_SERVER_DIED;
}

void share_server_stop(struct share_server *server)
{
    if (!server)
        return;
    helper_kill(&server->helper);
    /* It hangs up when it can write no more, which is long before the kernel has torn it down. */
    if (server->is_writable && server->helper.control >= 0)
        io_wait(server->helper.control, 0, deadline_after_ms(STOP_MS));
    if (server->has_follower) {
        shutdown(server->helper.control, SHUT_RDWR);
        pthread_join(server->follower, NULL);
    }
    helper_close(&server->helper);
    free(server->host_path);
    free(server);
}
