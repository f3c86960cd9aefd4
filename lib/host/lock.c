#include "lib/host/lock.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/string_list.h"
#include "lib/host/close_on_fork.h"

#define LOCKS_LINE_MAX 256
#define LOCK_RETRY_MS_MAX 16
#define ELLIPSIS "..."

bool lock_file(int fd, deadline_t deadline)
{
    close_on_fork(fd);
    /* A blocking flock has no timeout, short of a signal. */
    for (int wait_ms = 1; flock(fd, LOCK_EX | LOCK_NB) != 0;) {
        if (errno != EWOULDBLOCK)
            return false;
        if (deadline_left_ms(deadline) == 0) {
            errno = ETIMEDOUT;
            return false;
        }
        poll(NULL, 0, wait_ms);
        wait_ms = MIN(2 * wait_ms, LOCK_RETRY_MS_MAX);
    }
    return true;
}

static bool has_open(pid_t pid, int fd)
{
    path_t folder;
    path_t path;
    bool found = false;
    char **numbers = list_directory(AT_FDCWD, path_format(folder, "/proc/%d/fd", pid));
    for (size_t i = 0; numbers && numbers[i] && !found; i++)
        found = is_same_file(fd, path_format(path, "%s/%s", folder, numbers[i]));
    strings_free(numbers);
    return found;
}

/* The list's device numbers are not those of stat on btrfs, so the process's files decide. */
static pid_t find_pid(int fd)
{
    struct stat file;
    char line[LOCKS_LINE_MAX];
    pid_t found = 0;
    FILE *locks = fstat(fd, &file) == 0 ? fopen("/proc/locks", "re") : NULL;
    if (!locks)
        return 0;
    while (!found && fgets(line, sizeof line, locks)) {
        char pid_text[NUMBER_SIZE];
        char inode[NUMBER_SIZE];
        /* As in "1: FLOCK  ADVISORY  WRITE 1234 fe:01:5678 0 EOF". */
        if (sscanf(line, "%*s FLOCK %*s %*s %20s %*[^:]:%*[^:]:%20s", pid_text, inode) != 2)
            continue;
        pid_t pid = (pid_t)strtol(pid_text, NULL, DECIMAL);
        if (strtoull(inode, NULL, DECIMAL) == file.st_ino && has_open(pid, fd))
            found = pid;
    }
    fclose(locks);
    return found;
}

static bool read_command(pid_t pid, char command[HOLDER_COMMAND_MAX])
{
    path_t path;
    AUTO_CLOSE int fd = open(path_format(path, "/proc/%d/cmdline", pid), O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, command, HOLDER_COMMAND_MAX);
    if (length <= 0)
        return false;
    for (ssize_t i = 0; i < length; i++) {
        if (command[i] == '\0' || command[i] == '\n')
            command[i] = ' ';
    }
    command[length - 1] = '\0';
    if (length == HOLDER_COMMAND_MAX)
        memcpy(command + length - sizeof ELLIPSIS, ELLIPSIS, sizeof ELLIPSIS);
    text_make_printable(command);
    return true;
}

bool lock_holder_find(const char *path, struct lock_holder *holder)
{
    AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);
    holder->pid = fd < 0 ? 0 : find_pid(fd);
    return holder->pid > 0 && read_command(holder->pid, holder->command);
}
