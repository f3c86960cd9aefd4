/* A seccomp filter hands each call that can fail to the first thread, which decides its fate. */
#include "tests/support/syscall_faults.h"

#include <linux/filter.h>
#include <linux/kvm.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/util.h"
#include "tests/support/require.h"

#define CALL(name)                                                                                 \
    {                                                                                              \
        SYS_##name, #name                                                                          \
    }

/* Those that take a descriptor, memory or disk space, or that read or write a disk. */
static const struct {
    int number;
    const char *name;
} fallible[] = {
    CALL(openat),    CALL(socketpair), CALL(memfd_create), CALL(eventfd2), CALL(epoll_create1),
    CALL(epoll_ctl), CALL(fcntl),      CALL(flock),        CALL(ioctl),    CALL(mmap),
    CALL(clone3),    CALL(execve),     CALL(dup3),         CALL(sendmsg),  CALL(pread64),
    CALL(pwrite64),  CALL(ftruncate),  CALL(fallocate),    CALL(fsync),    CALL(fdatasync),
    CALL(fchmod),    CALL(linkat),     CALL(mkdirat),      CALL(renameat), CALL(copy_file_range),
    CALL(recvfrom),  CALL(lseek),      CALL(getrandom),
#ifdef SYS_mkdir
    CALL(mkdir),     CALL(rename),
#endif
};

enum {
    IOCTL_REQUEST_ARGUMENT = 1,
    MMAP_FD_ARGUMENT = 4,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_armed;
static struct fault planned;
static struct fault_report report;

struct worker {
    void (*work)(void);
    pid_t thread_id;
    int listener;
    sem_t is_filtered;
};

void fault_arm(struct fault fault)
{
    pthread_mutex_lock(&lock);
    is_armed = true;
    planned = fault;
    report = (struct fault_report){0};
    pthread_mutex_unlock(&lock);
}

struct fault_report fault_disarm(void)
{
    pthread_mutex_lock(&lock);
    is_armed = false;
    struct fault_report found = report;
    pthread_mutex_unlock(&lock);
    return found;
}

static int install_filter(void)
{
    size_t count = COUNT_OF(fallible);
    struct sock_filter steps[1 + COUNT_OF(fallible) + 2] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    for (size_t i = 0; i < count; i++)
        steps[1 + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, fallible[i].number,
                                                    count - i, 0);
    steps[1 + count] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    steps[2 + count] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
    struct sock_fprog filter = {COUNT_OF(steps), steps};
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                        &filter);
}

static void *run_filtered(void *argument)
{
    struct worker *worker = argument;
    worker->thread_id = gettid();
    worker->listener = install_filter();
    sem_post(&worker->is_filtered);
    worker->work();
    return NULL;
}

/* FAULT_SIDES for a call that is never made to fail. */
static enum fault_side side_of(const struct worker *worker, const struct seccomp_notif *call)
{
    pid_t thread_id = (pid_t)call->pid;
    if (thread_id == worker->thread_id) {
        /* The sanitizers' allocator would end the test. */
        bool is_for_heap = call->data.nr == SYS_mmap && (int)call->data.args[MMAP_FD_ARGUMENT] < 0;
        return is_for_heap ? FAULT_SIDES : FAULT_IN_CALLER;
    }
    bool is_entering_guest =
        call->data.nr == SYS_ioctl && call->data.args[IOCTL_REQUEST_ARGUMENT] == KVM_RUN;
    bool is_own_thread = tgkill(getpid(), thread_id, 0) == 0;
    return is_entering_guest || is_own_thread ? FAULT_SIDES : FAULT_IN_HELPER;
}

static const char *name_of(int number)
{
    size_t i = 0;
    while (fallible[i].number != number)
        i++;
    return fallible[i].name;
}

/* Its own ioctls fail for a caller that was interrupted or killed meanwhile. */
static void answer_one(const struct worker *worker)
{
    struct seccomp_notif call = {0};
    if (ioctl(worker->listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0)
        return;
    struct seccomp_notif_resp answer = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    pthread_mutex_lock(&lock);
    enum fault_side side = is_armed ? side_of(worker, &call) : FAULT_SIDES;
    if (side != FAULT_SIDES && ++report.calls[side] == planned.position && side == planned.side) {
        report.failed = name_of(call.data.nr);
        answer = (struct seccomp_notif_resp){.id = call.id, .error = -planned.number};
    }
    pthread_mutex_unlock(&lock);
    ioctl(worker->listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

void faults_run(void (*work)(void))
{
    struct worker worker = {.work = work};
    pthread_t thread;
    sem_init(&worker.is_filtered, false, 0);
    REQUIRE(pthread_create(&thread, NULL, run_filtered, &worker) == 0);
    REQUIRE(TEMP_FAILURE_RETRY(sem_wait(&worker.is_filtered)) == 0 && worker.listener >= 0);

    /* It hangs up once the last thread or process with the filter has gone. */
    struct pollfd watched = {.fd = worker.listener, .events = POLLIN};
    while (!(watched.revents & POLLHUP)) {
        if (poll(&watched, 1, -1) > 0 && watched.revents & POLLIN)
            answer_one(&worker);
    }
    pthread_join(thread, NULL);
    close(worker.listener);
}
