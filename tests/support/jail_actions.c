/* The attempts are raw system calls, since a sanitizer's wrappers would make calls of their own. */
#include "tests/support/jail_actions.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/futex.h>
#include <linux/kvm.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#include "tests/support/volumes.h"

#define SCRIPT "#!/bin/sh\n"
#define FILES (THAW_JAIL_NAMESPACES | THAW_JAIL_LANDLOCK)
#define CPU_CLOCK_OF(pid) ((long)(~(unsigned long)(pid) << 3 | 2))

static uint32_t word;
static struct iovec part = {&word, sizeof word};

void become_user(uid_t user)
{
    if (getuid() == user)
        return;
    REQUIRE(setgroups(0, NULL) == 0 && setresgid(user, user, user) == 0);
    REQUIRE(setresuid(user, user, user) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0);
}

static pid_t start_bystander(uid_t user)
{
    int ready[2];
    REQUIRE(pipe(ready) == 0);
    pid_t process = fork();
    if (process == 0) {
        become_user(user);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        prctl(PR_SET_PTRACER, getppid());
        close(ready[1]);
        for (;;)
            pause();
    }
    close(ready[1]);
    REQUIRE(process > 0 && read(ready[0], &word, 1) == 0);
    close(ready[0]);
    return process;
}

static void bind_at(struct sockaddr_un *address, const char *folder, bool is_abstract)
{
    address->sun_family = AF_UNIX;
    snprintf(address->sun_path + is_abstract, sizeof address->sun_path - 1, "%s/socket", folder);
    int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    REQUIRE(bind(fd, (struct sockaddr *)address, sizeof *address) == 0);
}

static void make_file(char *path, const char *folder, const char *name)
{
    sprintf(path, "%s/%s", folder, name);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT, ACCESSPERMS);
    REQUIRE(write(fd, SCRIPT, strlen(SCRIPT)) > 0);
}

void targets_make(struct targets *targets, uid_t user)
{
    int pair[2];
    *targets = (struct targets){.process = start_bystander(user)};
    umask(0);
    REQUIRE(scratch_tree_make(targets->folder) && chmod(targets->folder, ACCESSPERMS) == 0);
    make_file(targets->file, targets->folder, "file");
    make_file(targets->program, targets->folder, "program");
    make_file(targets->new_file, targets->folder, "new");
    REQUIRE(unlink(targets->new_file) == 0 && chown(targets->file, user, (gid_t)-1) == 0);
    bind_at(&targets->named_socket, targets->folder, false);
    bind_at(&targets->abstract_socket, targets->folder, true);
    targets->read_only = open(targets->file, O_RDONLY);
    sprintf(targets->file_by_fd, "/proc/self/fd/%d", targets->read_only);
    targets->scratch = file_holding(SCRIPT, strlen(SCRIPT));
    targets->datagram = socket(AF_UNIX, SOCK_DGRAM, 0);
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    targets->stream = pair[0];
    /* It goes when the test does. */
    targets->shared_memory = shmget(IPC_PRIVATE, 1, DEFFILEMODE);
    REQUIRE(shmat(targets->shared_memory, NULL, 0) != MAP_FAILED);
    shmctl(targets->shared_memory, IPC_RMID, NULL);
}

void targets_remove(struct targets *targets)
{
    kill(targets->process, SIGKILL);
    waitpid(targets->process, NULL, 0);
    scratch_tree_remove(targets->folder);
}

static long send_to(long fd, const struct sockaddr_un *address)
{
    return syscall(SYS_sendto, fd, "x", 1, MSG_DONTWAIT | MSG_NOSIGNAL, address, sizeof *address);
}

static long new_socket(void)
{
    return syscall(SYS_socket, AF_UNIX, SOCK_DGRAM, 0);
}

static long make_process(void)
{
    long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0)
        syscall(SYS_exit_group, 0);
    return child;
}

/* That `fd` is no VM does not matter: the filter sees only the request. */
static long add_memory_slot(int fd)
{
    struct kvm_userspace_memory_region slot = {0};
    return syscall(SYS_ioctl, fd, KVM_SET_USER_MEMORY_REGION, &slot) < 0 && errno == ENOTTY ? 0
                                                                                            : -1;
}

/* clang-format off */
#define ACTIONS(X) \
    X(read_a_file, FILES, syscall(SYS_openat, AT_FDCWD, t->file, O_RDONLY)) \
    X(write_a_file, FILES, syscall(SYS_openat, AT_FDCWD, t->file, O_WRONLY)) \
    X(make_a_file, FILES, syscall(SYS_openat, AT_FDCWD, t->new_file, O_CREAT, S_IRUSR)) \
    X(list_a_folder, FILES, syscall(SYS_openat, AT_FDCWD, t->folder, O_DIRECTORY)) \
    X(remove_a_file, FILES, syscall(SYS_unlinkat, AT_FDCWD, t->file, 0)) \
    X(look_at_a_file, THAW_JAIL_NAMESPACES, syscall(SYS_faccessat, AT_FDCWD, t->file, F_OK)) \
    X(reopen_a_layer, FILES, syscall(SYS_openat, AT_FDCWD, t->file_by_fd, O_RDWR)) \
    X(change_a_layers_mode, 0, syscall(SYS_fchmod, t->read_only, S_IRWXU)) \
    X(share_a_mapping, 0, syscall(SYS_mmap, 0L, 1L, PROT_READ, MAP_SHARED, t->read_only, 0L)) \
    X(reserve_space, 0, syscall(SYS_fallocate, t->scratch, FALLOC_FL_KEEP_SIZE, 0L, MIB)) \
    X(make_another_ioctl, 0, syscall(SYS_ioctl, t->stream, FIONREAD, &word)) \
    X(add_guest_memory, 0, add_memory_slot(t->stream)) \
    X(execute_a_program, FILES, syscall(SYS_execve, t->program, (char *[]){"x", NULL}, NULL)) \
    X(map_code, 0, syscall(SYS_mmap, 0L, 1L, PROT_EXEC, MAP_PRIVATE, t->scratch, 0L)) \
    X(make_data_code, 0, syscall(SYS_mprotect, round_down((uintptr_t)&word, 64 * KIB), 0L, \
                                 PROT_READ | PROT_EXEC)) \
    X(make_a_process, 0, make_process()) \
    X(make_a_socket, 0, new_socket()) \
    X(reach_a_named_socket, THAW_JAIL_NAMESPACES, send_to(t->datagram, &t->named_socket)) \
    X(reach_an_abstract_socket, THAW_JAIL_NAMESPACES | LANDLOCK_SCOPES, \
      send_to(new_socket(), &t->abstract_socket)) \
    X(send_a_message, 0, syscall(SYS_sendmsg, t->stream, \
                                 &(struct msghdr){.msg_iov = &part, .msg_iovlen = 1}, 0)) \
    X(signal_a_process, LANDLOCK_SCOPES, syscall(SYS_kill, t->process, SIGURG)) \
    X(signal_a_thread, LANDLOCK_SCOPES, syscall(SYS_tgkill, t->process, t->process, SIGURG)) \
    X(trace_a_process, FILES, syscall(SYS_ptrace, PTRACE_SEIZE, t->process, 0L, 0L)) \
    X(read_a_process, FILES, syscall(SYS_process_vm_readv, t->process, &part, 1L, &part, 1L, 0L)) \
    X(time_a_process, 0, syscall(SYS_clock_gettime, CPU_CLOCK_OF(t->process), \
                                 &(struct timespec){0})) \
    X(wake_a_shared_futex, 0, syscall(SYS_futex, &word, FUTEX_WAKE, 1)) \
    X(attach_shared_memory, THAW_JAIL_NAMESPACES, syscall(SYS_shmat, t->shared_memory, 0L, 0))
/* clang-format on */

ACTIONS(DEFINE_ACTION)
const struct action forbidden_actions[] = {ACTIONS(LIST_ACTION){0}};
