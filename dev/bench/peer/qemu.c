/* QEMU's microvm with no legacy devices. A restore maps a shared memory file privately. */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "dev/bench/folder_work.h"
#include "dev/bench/peer/peer.h"
#include "wire/guest.h"

#include <linux/vm_sockets.h>

#define GUEST_CID 0x74686177 /* "thaw": unlikely to be another guest's */
#define GUEST_CID_TEXT "0x74686177"
#define FIRST_PING_MS 4
#define MORE_MAX 4
#define MORE(...) ((const char *const[MORE_MAX]){__VA_ARGS__})
#define MEMORY "id=ram,size=" MEMORY_MIB "M"
#define SHARED_MEMORY "memory-backend-memfd,share=on," MEMORY
#define MEMORY_IN_FILE "memory-backend-file," MEMORY ",mem-path=" MEMORY_FILE

#define COMMAND(name, arguments) "{'execute': '" name "', 'arguments': {" arguments "}}\n"
#define CAPABILITY(name) "{'capability': '" name "', 'state': true}"
#define MIGRATE(way)                                                                               \
    COMMAND("qmp_capabilities", "")                                                                \
    COMMAND("migrate-set-capabilities",                                                            \
            "'capabilities': [" CAPABILITY("x-ignore-shared") ", " CAPABILITY("events") "]")       \
    COMMAND(way, "'uri': 'file:" STATE_FILE "'")

/* Without vhost-vsock there can be no guest of ours, and AF_VSOCK might lead anywhere. */
static int32_t prepare(const struct job *job, thaw_error *error)
{
    (void)job;
    if (access("/dev/vhost-vsock", R_OK | W_OK) != 0)
        return fail_errno(error, "QEMU needs /dev/vhost-vsock");
    return THAW_OK;
}

static int32_t start(struct peer *peer, const char *memory, const char *const more[static MORE_MAX],
                     thaw_error *error)
{
    const struct job *job = peer->job;
    /* clang-format off */
    const char *argv[] = {
        job->program, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
        "-accel", "kvm", "-cpu", "host", "-qmp", "stdio",
        "-machine", ("microvm,acpi=off,x-option-roms=off,pit=off,pic=off,rtc=off,isa-serial=off,"
                     "memory-backend=ram"),
        "-m", MEMORY_MIB, "-object", memory,
        "-global", "virtio-mmio.force-legacy=false",
        "-drive", ("id=root,if=none,format=raw,cache=unsafe,file=" DISK_FILE),
        "-device", "virtio-blk-device,drive=root",
        "-device", ("vhost-vsock-device,guest-cid=" GUEST_CID_TEXT),
        "-kernel", job->kernel, "-initrd", job->initrd,
        "-append", (KERNEL_ARGS " reboot=t 8250.nr_uarts=0"),
        more[0], more[1], more[2], more[3], NULL,
    };
    /* clang-format on */
    return start_process(peer, argv, error);
}

static int32_t boot(struct peer *peer, enum boot_purpose purpose, int *listener, thaw_error *error)
{
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_HOST, .svm_port = GUEST_READY_PORT};
    *listener = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(*listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(*listener, 1) != 0)
        return fail_errno(error, "cannot listen for the guest");
    if (peer->job->workload == &workloads[PROJECT_FOLDER])
        return start(peer, SHARED_MEMORY,
                     MORE("-chardev", "socket,id=project,path=../" VIRTIOFSD_SOCKET, "-device",
                          "vhost-user-fs-device,chardev=project,tag=project"),
                     error);
    return start(
        peer, purpose == BOOT_TO_SAVE ? MEMORY_IN_FILE ",share=on" : "memory-backend-ram," MEMORY,
        MORE(NULL), error);
}

/* Sends QMP commands all at once, and reads until `success` is said. */
static int32_t converse(struct peer *peer, const char *commands, const char *success,
                        thaw_error *error)
{
    char said[BUFSIZ] = "";
    dprintf(peer->console, "%s", commands);
    for (size_t length = 0; !strstr(said, success);) {
        TRY(await_input(peer, peer->console, error));
        ssize_t count = read(peer->console, said + length, sizeof said - 1 - length);
        if (count <= 0 || strstr(said, "\"error\"") || strstr(said, "\"failed\""))
            return fail_with_log(count > 0 ? said + length : "QEMU ended", error);
        length += (size_t)count;
    }
    return THAW_OK;
}

static int32_t save(struct peer *peer, thaw_error *error)
{
    return converse(peer, MIGRATE("migrate"), "\"completed\"", error);
}

static int connect_to_guest(uint32_t port)
{
    struct sockaddr_vm address = {.svm_family = AF_VSOCK, .svm_cid = GUEST_CID, .svm_port = port};
    struct timeval patience = {.tv_sec = PATIENCE_MS / MS_PER_SECOND};
    AUTO_CLOSE int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &patience, sizeof patience);
    return connect(fd, (struct sockaddr *)&address, sizeof address) == 0 ? take_fd(&fd) : -1;
}

/*
 * In the next pass of its loop QEMU resets the guest's vsock, which cuts any stream that is open by
 * the time the guest sees that. So a ping goes first. A cut stream shows only when it is written
 * to.
 */
static int32_t await_reset(struct peer *peer, thaw_error *error)
{
    uint8_t ping[GUEST_HEADER_SIZE];
    guest_header(ping, GUEST_PING, 0);
    TRY(converse(peer, COMMAND("query-status", ""), "\"running\"", error));
    AUTO_CLOSE int fd = connect_to_guest(GUEST_CONTROL_PORT);
    /* Ever rarer, so that the pings do not slow a slow guest. */
    for (int wait_ms = FIRST_PING_MS; wait_ms < PATIENCE_MS; wait_ms += wait_ms / 2) {
        if (write(fd, ping, sizeof ping) < 0 || io_wait(fd, POLLIN, deadline_after_ms(wait_ms)))
            return THAW_OK;
    }
    return fail_with_log("the restored guest does not answer", error);
}

static int32_t restore(struct peer *peer, thaw_error *error)
{
    TRY(start(peer, MEMORY_IN_FILE ",share=off,readonly=on,rom=off", MORE("-incoming", "defer"),
              error));
    TRY(converse(peer, MIGRATE("migrate-incoming"), "\"RESUME\"", error));
    return await_reset(peer, error);
}

const struct monitor qemu = {prepare, boot, save, restore, connect_to_guest};
