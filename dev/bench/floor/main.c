/*
 * The floor of `thaw bench`: the least that a restore of the probe can cost. One thread of a
 * running process makes the KVM calls, and puts the packets into the guest's queue itself. The
 * guest does all that it does under thaw: it accepts a connection, and then answers on it.
 *
 * usage: floor STORE SNAPSHOT PAGES. Prints the milliseconds, or what went wrong.
 */
#include <fcntl.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_vsock.h>
#include <stdio.h>
#include <sys/mman.h>

#include "devices/vsock.h"
#include "lib/store/snapshot.h"
#include "lib/store/store.h"
#include "vmm/machine.h"
#include "wire/probe.h"

#define HOST_PORT 0x7fffffff /* of no connection that the snapshot may still hold */
#define WATCHDOG_SECONDS 120

enum {
    RECEIVE_QUEUE,
    TRANSMIT_QUEUE
};

struct floor {
    struct vm vm;
    struct device_host host;
    struct loop loop; /* never turned */
    struct device *vsock;
};

static void interrupt(struct vm *vm)
{
    arch_interrupt(vm, platform.first_device_line + VSOCK_SLOT);
}

static int32_t restore(struct floor *floor, const struct manifest *manifest, thaw_error *error)
{
    struct vm *vm = &floor->vm;
    const struct volume *memory = &manifest->volumes[MEMORY_VOLUME];
    TRY(memory_open(&vm->memory, memory->size, &platform.memory, -1, error));
    TRY(vm_create(vm, error));
    TRY(memory_rebase(&vm->memory, memory, REBASE_DROP, error));
    madvise(vm->memory.host, vm->memory.size, MADV_NOHUGEPAGE);

    /* The other devices follow, and the probe uses none of them. */
    struct decoder state = {.data = manifest->machine, .length = manifest->machine_length};
    TRY(arch_load(vm, &state, true, error));
    TRY(serial_load(&vm->serial, &state, error));
    TRY(device_load(floor->vsock, &state, error));
    return arch_resume(vm, error);
}

static int32_t give_packet(struct floor *floor, uint16_t operation, const void *data,
                           uint32_t length, thaw_error *error)
{
    struct virtqueue *queue = &floor->vsock->queues[RECEIVE_QUEUE];
    struct chain chain;
    struct virtio_vsock_hdr header = {
        .src_cid = VSOCK_HOST_CID,
        .dst_cid = VSOCK_GUEST_CID,
        .src_port = HOST_PORT,
        .dst_port = PROBE_PORT,
        .len = length,
        .type = VIRTIO_VSOCK_TYPE_STREAM,
        .op = operation,
        .buf_alloc = VSOCK_WINDOW,
    };
    if (!virtqueue_pop(queue, &chain) || !spans_put(&chain.writable, &header, sizeof header) ||
        (length > 0 && !spans_put(&chain.writable, data, length)))
        return fail(error, THAW_E_PROTOCOL, "the probe has no room for a packet");
    virtqueue_push(queue, &chain, sizeof header + length);
    virtqueue_publish(queue);
    interrupt(&floor->vm);
    return THAW_OK;
}

/* With no other thread to wake, a kick is an exit. */
static int32_t run_until_kick(struct vm *vm, thaw_error *error)
{
    const struct kvm_run *run = vm->cpus[0].run;
    uint64_t registers = platform.first_device_address + VSOCK_SLOT * DEVICE_PAGE;
    do {
        TRY_KVM(vm->cpus[0].fd, KVM_RUN, 0, error);
        if (run->exit_reason != KVM_EXIT_MMIO)
            return fail(error, THAW_E_STOPPED, "the probe made the exit %u", run->exit_reason);
    } while (run->mmio.phys_addr != registers + VIRTIO_MMIO_QUEUE_NOTIFY);
    return THAW_OK;
}

static int32_t take_packet(struct floor *floor, uint16_t operation, void *data, uint32_t length,
                           thaw_error *error)
{
    struct virtqueue *queue = &floor->vsock->queues[TRANSMIT_QUEUE];
    struct chain chain;
    struct virtio_vsock_hdr header = {0};
    while (header.dst_port != HOST_PORT) {
        while (!virtqueue_pop(queue, &chain))
            TRY(run_until_kick(&floor->vm, error));
        spans_get(&chain.readable, &header, sizeof header);
        virtqueue_push(queue, &chain, 0);
    }
    if (header.op != operation || (length > 0 && !spans_get(&chain.readable, data, length)))
        return fail(error, THAW_E_PROTOCOL, "the probe sent the packet %u", header.op);
    virtqueue_publish(queue);
    return THAW_OK;
}

/* The snapshot was taken after one such request. */
static int32_t ask(struct floor *floor, uint64_t pages, thaw_error *error)
{
    struct probe_request request = {.operation = PROBE_WRITE, .amount = pages};
    struct probe_reply reply = {0};
    TRY(give_packet(floor, VIRTIO_VSOCK_OP_REQUEST, NULL, 0, error));
    TRY(take_packet(floor, VIRTIO_VSOCK_OP_RESPONSE, NULL, 0, error));
    TRY(give_packet(floor, VIRTIO_VSOCK_OP_RW, &request, sizeof request, error));
    TRY(take_packet(floor, VIRTIO_VSOCK_OP_RW, &reply, sizeof reply, error));
    if (reply.counter != 2 || reply.value != pages)
        return fail(error, THAW_E_PROTOCOL, "the probe's answer was wrong");
    return THAW_OK;
}

static void tear_down(struct floor *floor)
{
    struct vm *vm = &floor->vm;
    device_destroy(floor->vsock);
    munmap(vm->cpus[0].run, (size_t)ioctl(vm->kvm, KVM_GET_VCPU_MMAP_SIZE, 0));
    memory_close(&vm->memory);
    int fds[] = {vm->cpus[0].fd, vm->fd, vm->kvm, floor->loop.epoll};
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        close(fds[i]);
    free(vm->arch);
}

static int32_t time_restore(const struct manifest *manifest, uint64_t pages, int64_t *taken_ns,
                            thaw_error *error)
{
    struct floor floor = {.vm = {.kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC),
                                 .cpu_count = 1,
                                 .cpus[0].vm = &floor.vm,
                                 .lock = PTHREAD_MUTEX_INITIALIZER},
                          .host.memory = &floor.vm.memory};
    if (floor.vm.kvm < 0 || !loop_open(&floor.loop))
        return fail_errno(error, "cannot open /dev/kvm");
    TRY(device_create(&vsock_type, &floor.host, VSOCK_SLOT, &floor.loop, &floor.vsock, error));

    int64_t began = clock_now_ns();
    TRY(restore(&floor, manifest, error));
    TRY(ask(&floor, pages, error));
    *taken_ns = clock_now_ns() - began;
    tear_down(&floor);
    return THAW_OK;
}

static int32_t measure(char **argv, thaw_error *error)
{
    thaw_store *store;
    thaw_store_options options = {.size = sizeof options, .path = argv[1]};
    AUTO_RELEASE struct snapshot *snapshot = NULL;
    uint64_t pages = strtoull(argv[3], NULL, DECIMAL);
    TRY(thaw_store_open(&options, &store, error));
    int32_t status = store_load(store, argv[2], DEADLINE_NEVER, &snapshot, error);
    thaw_store_close(store);
    TRY(status);

    /* The first time makes this a running process, with its own pages in place. */
    int64_t taken_ns = 0;
    TRY(time_restore(&snapshot->manifest, pages, &taken_ns, error));
    TRY(time_restore(&snapshot->manifest, pages, &taken_ns, error));
    printf("%f\n", (double)taken_ns / NS_PER_MS);
    return THAW_OK;
}

int main(int argc, char **argv)
{
    thaw_error error = {.message = "this program is started by `thaw bench`"};
    alarm(WATCHDOG_SECONDS);
    if (argc == 4 && measure(argv, &error) == THAW_OK)
        return EXIT_SUCCESS;
    fputs(error.message, stdout);
    return EXIT_FAILURE;
}
