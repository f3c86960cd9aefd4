/* Starts and stops machine.sh, which becomes QEMU. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/files.h"
#include "base/spawn.h"
#include "dev/lab/caller.h"

#define LOG_TAIL_BYTES 2048

/* The script's descriptors. */
enum {
    LINK_FD = STDERR_FILENO + 1,
    LIFELINE_FD,
    LOG_FD,
    MEMORY_FD,
    FD_COUNT
};

static int32_t run_script(struct lab_machine *machine, const char *support,
                          const struct lab_options *options, int link, int lifeline,
                          thaw_error *error)
{
    AUTO_CLOSE int memory = memfd_create("lab", MFD_CLOEXEC);
    if (memory < 0)
        return fail_system(error, "cannot start");

    path_t script;
    char mib[NUMBER_SIZE], user[NUMBER_SIZE], cpus[NUMBER_SIZE];
    snprintf(mib, sizeof mib, "%llu", (options->memory_bytes ?: LAB_DEFAULT_MEMORY) / MIB);
    snprintf(user, sizeof user, "%u", options->switch_user ? options->user : geteuid());
    snprintf(cpus, sizeof cpus, "%u", options->cpus ?: 1);
    const char *argv[] = {
        path_format(script, "%s/lab/machine.sh", support),
        options->arch ?: LAB_OWN_ARCH,
        mib,
        options->network ? "online" : "offline",
        user,
        cpus,
        options->clock ?: LAB_CLOCK_WALL,
        options->tenancy == LAB_PRIVATE ? "private" : "kept",
        options->kernel,
        NULL,
    };
    struct spawn program = {
        .path = script,
        .argv = argv,
        .environment = environ,
        .fds = {SPAWN_DEV_NULL, SPAWN_DEV_NULL, SPAWN_INHERIT, [LINK_FD] = link,
                [LIFELINE_FD] = lifeline, [LOG_FD] = machine->log, [MEMORY_FD] = memory},
        .fd_count = FD_COUNT,
        .closes_other_fds = true,
        .has_own_session = true,
    };
    return spawn(&program, &machine->pid, NULL, error);
}

int32_t lab_machine_start(struct lab_machine *machine, const char *support,
                          const struct lab_options *options, int *link, thaw_error *error)
{
    int sockets[2] = {-1, -1}, lifeline[2] = {-1, -1};
    *machine = (struct lab_machine){.log = memfd_create("lab-log", MFD_CLOEXEC)};
    bool is_ready =
        machine->log >= 0 && fcntl(machine->log, F_SETFL, O_APPEND) == 0 &&
        pipe2(lifeline, O_CLOEXEC) == 0 &&
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, sockets) == 0;
    AUTO_CLOSE int their_link = sockets[1], their_lifeline = lifeline[0];
    *link = sockets[0];
    machine->lifeline = lifeline[1];
    if (!is_ready)
        return fail_system(error, "cannot start");
    return run_script(machine, support, options, their_link, their_lifeline, error);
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

int32_t lab_machine_stop(struct lab_machine *machine, bool ended_early, thaw_error *error)
{
    int status = 0;
    AUTO_CLOSE int log = machine->log;
    kill(-machine->pid, SIGKILL);
    waitpid(machine->pid, &status, 0);
    close_fd(&machine->lifeline);
    bool has_explained = WIFEXITED(status) && WEXITSTATUS(status) == LAB_FAILED;
    if (!ended_early || has_explained)
        return THAW_OK;
    show_log(log);
    return fail(error, THAW_E_SYSTEM, LAB_STOPPED_EARLY);
}
