#include "guest-init/reporter.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdnoreturn.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/util.h"
#include "guest-init/child.h"

#include <linux/cn_proc.h>
#include <linux/connector.h>
#include <linux/netlink.h>

#define COMMAND_LINE_MAX 4096
#define FILE_EVENTS_AT_ONCE 64
#define PROCESS_QUEUE_BYTES (4 << 20)
#define THREAD_MAKER_PID 2

/* The reporter's descriptors. */
enum {
    HOST,
    FILES,
    PROCESSES,
    SOURCES
};

static struct buffer output;

static void begin_report(enum guest_report kind, pid_t pid)
{
    guest_begin(&output, GUEST_REPORT);
    guest_put_number(&output, TAG_REPORT, kind);
    guest_put_number(&output, TAG_PID, (uint64_t)pid);
}

static void put_link(const char *format, int number)
{
    char link[sizeof "/proc/self/fd/2147483647"];
    char path[PATH_MAX];
    snprintf(link, sizeof link, format, number);
    ssize_t length = readlink(link, path, sizeof path - 1);
    path[MAX(length, 0)] = '\0';
    guest_put_text(&output, TAG_PATH, length > 0 ? path : NULL);
}

static void report_file(enum guest_report kind, const struct fanotify_event_metadata *event)
{
    begin_report(kind, event->pid);
    put_link("/proc/self/fd/%d", event->fd);
}

static bool read_files(void)
{
    struct fanotify_event_metadata events[FILE_EVENTS_AT_ONCE];
    ssize_t length = read(FILES, events, sizeof events);
    for (ssize_t i = 0; i < length / (ssize_t)sizeof events[0]; i++) {
        struct fanotify_event_metadata *event = &events[i];
        uint64_t mask = event->pid == 1 ? 0 : event->mask;
        if (mask & FAN_Q_OVERFLOW)
            begin_report(GUEST_REPORT_LOST, 0);
        if (mask & FAN_OPEN)
            report_file(GUEST_REPORT_OPEN, event);
        if (mask & FAN_CLOSE_WRITE)
            report_file(GUEST_REPORT_WRITE, event);
        close_fd(&event->fd);
    }
    return length > 0;
}

static void report_exec(pid_t pid)
{
    char text[COMMAND_LINE_MAX + 1];
    snprintf(text, sizeof text, "/proc/%d/cmdline", pid);
    AUTO_CLOSE int fd = open(text, O_RDONLY);
    ssize_t length = fd < 0 ? 0 : read(fd, text, COMMAND_LINE_MAX);
    text[MAX(length, 0)] = '\0';
    begin_report(GUEST_REPORT_EXEC, pid);
    put_link("/proc/%d/exe", pid);
    for (char *word = text; word < text + length; word += strlen(word) + 1)
        guest_put_text(&output, TAG_ARGV, word);
}

/* Leaves out threads, and the kernel's own tasks. */
static void report_process(const struct proc_event *event)
{
    const struct fork_proc_event *fork = &event->event_data.fork;
    const struct exit_proc_event *exit = &event->event_data.exit;
    if (event->what == PROC_EVENT_EXEC) {
        report_exec(event->event_data.exec.process_tgid);
    } else if (event->what == PROC_EVENT_FORK && fork->child_pid == fork->child_tgid &&
               fork->parent_tgid != THREAD_MAKER_PID && fork->child_pid != getpid()) {
        begin_report(GUEST_REPORT_FORK, fork->child_pid);
        guest_put_number(&output, TAG_PARENT, (uint64_t)fork->parent_tgid);
    } else if (event->what == PROC_EVENT_EXIT && exit->process_pid == exit->process_tgid &&
               exit->parent_tgid != THREAD_MAKER_PID) {
        int status = (int)exit->exit_code;
        begin_report(GUEST_REPORT_EXIT, exit->process_pid);
        guest_put_number(&output, TAG_SIGNAL, WIFSIGNALED(status) ? WTERMSIG(status) : 0);
        guest_put_number(&output, TAG_STATUS, WEXITSTATUS(status));
    }
}

static bool read_process(void)
{
    struct proc_event event;
    uint8_t message[NLMSG_HDRLEN + sizeof(struct cn_msg) + sizeof event];
    ssize_t length = recv(PROCESSES, message, sizeof message, 0);
    if (length < 0 && errno == ENOBUFS) {
        begin_report(GUEST_REPORT_LOST, 0);
        return true;
    }
    if (length == sizeof message) {
        memcpy(&event, message + sizeof message - sizeof event, sizeof event);
        report_process(&event);
    }
    return length > 0;
}

static void send_reports(void)
{
    while (output.length > 0) {
        if (!guest_flush(HOST, &output))
            _exit(0);
        if (output.length > 0)
            poll(&(struct pollfd){.fd = HOST, .events = POLLOUT}, 1, -1);
    }
}

/* Each ping is answered after all that happened before it. */
static noreturn void run(struct buffer *input)
{
    for (;;) {
        struct guest_frame ping;
        enum guest_read asked = guest_read(HOST, input, &ping);
        if (asked == GUEST_READ_CLOSED || asked == GUEST_READ_BAD)
            _exit(0);
        for (bool more = true; more;) {
            more = read_process();
            more |= read_files();
            if (output.length >= GUEST_CHUNK_SIZE)
                send_reports();
        }
        if (asked == GUEST_READ_FRAME)
            guest_begin(&output, GUEST_OK);
        send_reports();
        struct pollfd sources[] = {{HOST, POLLIN, 0}, {FILES, POLLIN, 0}, {PROCESSES, POLLIN, 0}};
        if (asked == GUEST_READ_WAIT)
            poll(sources, SOURCES, -1);
    }
}

static int watch_files(void)
{
    int fd = fanotify_init(FAN_CLASS_NOTIF | FAN_NONBLOCK | FAN_CLOEXEC, O_RDONLY | O_NONBLOCK);
    unsigned how = FAN_MARK_ADD | FAN_MARK_FILESYSTEM;
    fanotify_mark(fd, how, FAN_OPEN | FAN_CLOSE_WRITE, AT_FDCWD, "/dev/shm");
    if (fanotify_mark(fd, how, FAN_OPEN | FAN_CLOSE_WRITE, AT_FDCWD, "/") < 0)
        close_fd(&fd);
    return fd;
}

static int watch_processes(void)
{
    enum proc_cn_mcast_op listen = PROC_CN_MCAST_LISTEN;
    struct cn_msg body = {.id = {CN_IDX_PROC, CN_VAL_PROC}, .len = sizeof listen};
    struct nlmsghdr header = {.nlmsg_len = NLMSG_LENGTH(sizeof body + sizeof listen),
                              .nlmsg_type = NLMSG_DONE};
    struct iovec parts[] = {
        {&header, sizeof header}, {&body, sizeof body}, {&listen, sizeof listen}};
    struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_groups = CN_IDX_PROC};
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_CONNECTOR);
    setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){PROCESS_QUEUE_BYTES}, sizeof(int));
    if (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)}, 0) < 0)
        close_fd(&fd);
    return fd;
}

void reporter_start(struct client *client, const struct guest_frame *request)
{
    (void)request;
    AUTO_CLOSE int files = watch_files();
    AUTO_CLOSE int processes = watch_processes();
    pid_t pid = files < 0 || processes < 0 ? -1 : fork();
    if (pid < 0) {
        client_refuse(client, errno, "the guest cannot watch itself: %s", strerror(errno));
        return;
    }
    if (pid == 0) {
        if (!child_keep_only((int[]){client->socket.fd, files, processes}, SOURCES))
            _exit(1);
        run(&client->input);
    }
    /* It must read a short command's arguments before the command has ended. */
    syscall(SYS_sched_setscheduler, pid, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
    client_free(client);
}
