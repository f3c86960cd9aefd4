/* Other programs: the helpers in the support folder, and thaw itself in the lab. */
#include <signal.h>
#include <sys/wait.h>

#include "dev/bench/bench.h"

int32_t capture_program(const char *const *argv, struct buffer *output, thaw_error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_system(error, "cannot run %s", argv[0]);
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    struct spawn program = {.path = argv[0],
                            .argv = argv,
                            .environment = environ,
                            .fds = {SPAWN_INHERIT, theirs},
                            .fd_count = STDOUT_FILENO + 1,
                            .death_signal = SIGTERM};
    pid_t child;
    TRY(spawn(&program, &child, NULL, error));
    close_fd(&theirs);

    char chunk[BUFSIZ];
    for (ssize_t length; (length = TEMP_FAILURE_RETRY(read(ours, chunk, sizeof chunk))) > 0;)
        buffer_add(output, chunk, (size_t)length);
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return fail_system(error, "cannot run %s", argv[0]);
    if (status != 0 && output->length > 0)
        return fail(error, THAW_E_SYSTEM, "%s", buffer_text(output));
    return status == 0 ? THAW_OK : fail(error, THAW_E_SYSTEM, "%s failed", argv[0]);
}
