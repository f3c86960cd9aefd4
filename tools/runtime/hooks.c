#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/spawn.h"
#include "tools/common/json_text.h"
#include "tools/runtime/container.h"

#define OUTPUT_SHOWN KIB

static struct word_list words_at(const json_t *hook, const char *key)
{
    struct word_list list = {0};
    FOR_EACH_AT (word, hook, key)
        word_list_add(&list, json_string_value(word));
    return list;
}

static int32_t await_hook(pid_t pid, int pidfd, uint64_t timeout_seconds, int output,
                          thaw_error *error)
{
    int status;
    char said[OUTPUT_SHOWN] = "";
    bool has_ended =
        io_wait(pidfd, POLLIN, deadline_from_option(timeout_seconds * MS_PER_SECOND, THAW_FOREVER));
    if (!has_ended)
        kill(-pid, SIGKILL);
    if (waitpid(pid, &status, 0) < 0)
        return fail_errno(error, "cannot wait for it");
    if (!has_ended)
        return fail(error, THAW_E_TIMEOUT, "it has met its timeout");
    if (status == 0)
        return THAW_OK;
    io_read_at(output, said, sizeof said - 1, 0);
    return fail(error, THAW_E_SYSTEM, "it ended with status %d: %s",
                WIFEXITED(status) ? WEXITSTATUS(status) : STATUS_SIGNALED + WTERMSIG(status), said);
}

static int32_t run_hook(const struct container *container, const json_t *hook, thaw_error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    json_auto_t *state = container_state(container);
    json_text_add_line(&text, state, 0);
    AUTO_CLOSE int input = memfd_create("state", MFD_CLOEXEC);
    AUTO_CLOSE int output = memfd_create("output", MFD_CLOEXEC);
    if (output < 0 || !io_write_at(input, text.data, text.length, 0))
        return fail_errno(error, "cannot give it the state");

    const char *path = text_at(hook, "path");
    AUTO_FREE const char **argv = words_at(hook, "args").words;
    AUTO_FREE const char **variables = words_at(hook, "env").words;
    const char *const name_alone[] = {path, NULL};
    struct spawn program = {
        .path = path,
        .argv = argv ? argv : name_alone,
        .environment = variables ? (char *const *)variables : environ,
        .fds = {input, output, output},
        .fd_count = STDERR_FILENO + 1,
        .closes_other_fds = true,
        .has_own_session = true,
        .death_signal = SIGKILL,
    };
    pid_t pid;
    AUTO_CLOSE int pidfd = -1;
    TRY(spawn(&program, &pid, &pidfd, error));
    return await_hook(pid, pidfd, unsigned_at(hook, "timeout"), output, error);
}

int32_t hooks_run(const struct container *container, const char *kind, thaw_error *error)
{
    FOR_EACH_AT (hook, value_at(container->config, "hooks"), kind)
        TRY(error_prefix(error, run_hook(container, hook, error), "the %s hook %s", kind,
                         text_at(hook, "path")));
    return THAW_OK;
}
