/* Other programs: the helpers in the support folder, and thaw itself in the lab. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "dev/bench/bench.h"
#include "tools/common/text.h"

static bool is_program(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0;
}

char *find_program(const char *name)
{
    if (strchr(name, '/'))
        return is_program(name) ? realpath(name, NULL) : NULL;
    for (const char *rest = getenv("PATH"); rest && *rest; rest += strspn(rest, ":")) {
        char path[PATH_MAX];
        int length = (int)strcspn(rest, ":");
        snprintf(path, sizeof path, "%.*s/%s", length, rest, name);
        if (is_program(path))
            return realpath(path, NULL);
        rest += length;
    }
    return NULL;
}

static pid_t start_program(const char *const *argv, int output)
{
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        dup2(output, STDOUT_FILENO);
        execv(argv[0], (char *const *)argv);
        _exit(STATUS_THAW_FAILED);
    }
    return child;
}

int32_t capture_program(const char *const *argv, char **output, thaw_error *error)
{
    int ends[2];
    if (access(argv[0], X_OK) != 0 || pipe2(ends, O_CLOEXEC) != 0)
        return cli_fail_errno(error, "cannot run %s", argv[0]);
    pid_t child = start_program(argv, ends[1]);
    close(ends[1]);

    struct byte_buffer text = {0};
    char chunk[BUFSIZ];
    for (ssize_t length; (length = TEMP_FAILURE_RETRY(read(ends[0], chunk, sizeof chunk))) > 0;)
        byte_buffer_add(&text, chunk, (size_t)length);
    byte_buffer_add(&text, "", 1);
    close(ends[0]);
    *output = text.bytes;

    int status = 0;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return cli_fail_errno(error, "cannot run %s", argv[0]);
    if (status != 0 && *text.bytes)
        return cli_fail(error, THAW_E_SYSTEM, "%s", text.bytes);
    return status == 0 ? THAW_OK : cli_fail(error, THAW_E_SYSTEM, "%s failed", argv[0]);
}
