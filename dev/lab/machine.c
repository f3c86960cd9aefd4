/* Starts and stops machine.sh, which becomes QEMU. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "dev/lab/caller.h"
#include "thaw.h"

enum {
    DEFAULT_MEMORY_MIB = 4096,
    MIB_SHIFT = 20,
    LOG_TAIL_BYTES = 2048,
    NUMBER_SIZE = 24
};

/* The script gets these as descriptors 3 and up. */
enum {
    LINK,
    LIFELINE,
    LOG,
    MEMORY,
    PASSED_COUNT
};
enum {
    FIRST_PASSED = 3
};

static int spawn_script(pid_t *pid, char *const argv[], const int passed[PASSED_COUNT])
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int copies[PASSED_COUNT];
    for (int i = 0; i < PASSED_COUNT; i++) {
        /* Out of the way first, as one's number may be another's place. */
        copies[i] = fcntl(passed[i], F_DUPFD_CLOEXEC, FIRST_PASSED + PASSED_COUNT);
        posix_spawn_file_actions_adddup2(&actions, copies[i], FIRST_PASSED + i);
    }
    posix_spawn_file_actions_addclosefrom_np(&actions, FIRST_PASSED + PASSED_COUNT);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);

    /* In a session of its own, it is spared the terminal's signals. */
    sigset_t signals;
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

    int error = posix_spawn(pid, argv[0], &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    for (int i = 0; i < PASSED_COUNT; i++)
        close(copies[i]);
    return error;
}

static int run_script(pid_t *pid, const struct lab_options *options, const int passed[PASSED_COUNT])
{
    char *support, *script;
    thaw_error error;
    if (thaw_support_dir(&support, &error) != 0)
        return lab_fail("%s", error.message);
    if (asprintf(&script, "%s/lab/machine.sh", support) < 0)
        abort();
    thaw_free(support);

    char memory[NUMBER_SIZE], user[NUMBER_SIZE], cpus[NUMBER_SIZE];
    unsigned long long mib = options->memory_bytes >> MIB_SHIFT;
    snprintf(memory, sizeof memory, "%llu", mib ? mib : DEFAULT_MEMORY_MIB);
    snprintf(user, sizeof user, "%u", options->switch_user ? options->user : geteuid());
    snprintf(cpus, sizeof cpus, "%u", options->cpus ? options->cpus : 1);
    const char *argv[] = {
        script,
        options->arch ? options->arch : LAB_OWN_ARCH,
        memory,
        options->network ? "online" : "offline",
        user,
        cpus,
        lab_clock_name(options->clock),
        options->kernel,
        NULL,
    };

    int failure = spawn_script(pid, (char *const *)argv, passed);
    if (failure)
        lab_fail("cannot run %s: %s", script, strerror(failure));
    free(script);
    return failure;
}

int lab_machine_start(struct lab_machine *machine, const struct lab_options *options)
{
    int link[2] = {-1, -1}, lifeline[2] = {-1, -1};
    int log = memfd_create("lab-log", MFD_CLOEXEC), memory = memfd_create("lab", MFD_CLOEXEC);
    bool failed = log < 0 || memory < 0 || fcntl(log, F_SETFL, O_APPEND) != 0 ||
                  pipe2(lifeline, O_CLOEXEC) != 0 ||
                  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, link) != 0;
    if (failed) {
        lab_fail("cannot start: %s", strerror(errno));
    } else {
        int passed[] = {[LINK] = link[1], [LIFELINE] = lifeline[0], [LOG] = log, [MEMORY] = memory};
        failed = run_script(&machine->pid, options, passed) != 0;
    }
    close(link[1]);
    close(lifeline[0]);
    close(memory);
    if (failed) {
        close(link[0]);
        close(lifeline[1]);
        close(log);
        return -1;
    }
    machine->lifeline = lifeline[1];
    machine->log = log;
    return link[0];
}

static void show_log(int log)
{
    char tail[LOG_TAIL_BYTES];
    off_t size = lseek(log, 0, SEEK_END);
    ssize_t length =
        pread(log, tail, sizeof tail, size > LOG_TAIL_BYTES ? size - LOG_TAIL_BYTES : 0);
    if (length > 0)
        fwrite(tail, 1, length, stderr);
}

void lab_machine_stop(struct lab_machine *machine, bool ended_early)
{
    int status = 0;
    kill(-machine->pid, SIGKILL);
    waitpid(machine->pid, &status, 0);
    bool has_explained = WIFEXITED(status) && WEXITSTATUS(status) == LAB_FAILED;
    if (ended_early && !has_explained) {
        show_log(machine->log);
        lab_fail("the emulated machine stopped before the command had ended");
    }
    close(machine->lifeline);
    close(machine->log);
}
