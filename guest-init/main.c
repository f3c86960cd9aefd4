/* guest-init: PID 1 of every sandbox. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/util.h"
#include "guest-init/cgroup.h"
#include "guest-init/file_job.h"
#include "guest-init/machine.h"
#include "guest-init/mark.h"
#include "guest-init/mounts.h"
#include "guest-init/network.h"
#include "guest-init/python.h"
#include "guest-init/reporter.h"
#include "guest-init/server.h"

#include <linux/vm_sockets.h>

#define WORKER_PATH "/worker.py"
#define LISTEN_BACKLOG 4096

/* Anywhere else it would take over the machine, and vsock would lead to a stranger. */
static bool inside_a_guest(void)
{
    /* The kernel hands the mark on as a variable, which is checked before anything is mounted. */
    if (getpid() != 1 || !getenv(GUEST_MARK))
        return false;
    mkdir("/proc", 0755);
    mount("proc", "/proc", "proc", 0, NULL);
    return has_guest_mark();
}

static int listen_on(unsigned port)
{
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = port};
    int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    boot_require(fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                     listen(fd, LISTEN_BACKLOG) == 0,
                 "listen on", "vsock");
    return fd;
}

/* A refusal is no failure: under another monitor, nobody may be listening. */
static void announce_ready(void)
{
    struct sockaddr_vm host = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_HOST, .svm_port = GUEST_READY_PORT};
    AUTO_CLOSE int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&host, sizeof host) < 0)
        perror("guest-init: cannot tell the host that the guest is ready");
}

int main(void)
{
    if (!inside_a_guest()) {
        fputs("guest-init: runs only as PID 1 of a thaw guest\n", stderr);
        return 1;
    }
    boot_require(python_find_worker(WORKER_PATH), "open", WORKER_PATH);
    boot_mount_all();
    machine_configure();
    boot_require(cgroups_open(), "set up", "cgroups");
    struct server_options options = {
        .control = listen_on(GUEST_CONTROL_PORT),
        .requests = listen_on(GUEST_REQUEST_PORT),
        .refresh = machine_refresh,
        .sync = sync,
        .network = network_configure,
        .audit = reporter_start,
        .mounts = mounts_serve,
        .connect = tcp_port_start,
    };
    boot_require(server_open(&options), "start", "the event loop");
    announce_ready();
    server_run();
}
