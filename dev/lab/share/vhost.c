/* The back end of a vhost-user device: QEMU shares the lab's memory, and we serve its queues. */
#include <err.h>
#include <linux/vhost_types.h>
#include <linux/virtio_config.h>
#include <linux/virtio_ring.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "dev/lab/share/share.h"

enum {
    QUEUES = 2,
    MAX_REGIONS = 8,
    LOCK_RETRY_MS = 10,
    SWEEP_MS = 10 * 1000
};

enum request {
    GET_FEATURES = 1,
    SET_MEM_TABLE = 5,
    SET_LOG_BASE = 6,
    SET_VRING_NUM = 8,
    SET_VRING_ADDR = 9,
    SET_VRING_BASE = 10,
    GET_VRING_BASE = 11,
    SET_VRING_KICK = 12,
    SET_VRING_CALL = 13,
    GET_PROTOCOL_FEATURES = 15,
    SET_DEVICE_STATE_FD = 42,
    CHECK_DEVICE_STATE = 43,
};

enum {
    VERSION_1_REPLY = 0x5,
    NO_DESCRIPTOR = 0x100,
    F_PROTOCOL_FEATURES = 30
};

/* QEMU saves no machine without these. Nothing is mounted by then, so there is nothing to save. */
enum {
    PROTOCOL_LOG_SHMFD = 1 << 1,
    PROTOCOL_DEVICE_STATE = 1 << 19
};

struct region {
    uint64_t guest_address, size, qemu_address, file_offset;
};

struct message {
    struct {
        uint32_t request, flags, size;
    } header;
    union {
        uint64_t number;
        struct vhost_vring_state state;
        struct vhost_vring_addr addresses;
        struct {
            uint32_t count;
            struct region regions[MAX_REGIONS];
        } memory;
    };
    int fds[MAX_REGIONS];
};

struct queue {
    struct vhost_vring_addr addresses;
    unsigned size;
    uint16_t next;
    int kick, call;
    uint16_t waiting[QUEUE_SIZE]; /* requests for a lock that is held */
    unsigned waiting_count;
};

static struct region regions[MAX_REGIONS];
static char *mappings[MAX_REGIONS];
static struct queue queues[QUEUES] = {{.kick = -1, .call = -1}, {.kick = -1, .call = -1}};

static void *translate(uint64_t address, bool is_qemus)
{
    for (size_t i = 0; i < MAX_REGIONS; i++) {
        uint64_t start = is_qemus ? regions[i].qemu_address : regions[i].guest_address;
        if (address - start < regions[i].size)
            return mappings[i] + regions[i].file_offset + (address - start);
    }
    errx(EXIT_FAILURE, "an address outside the lab's memory");
}

static void map_memory(const struct message *message)
{
    for (size_t i = 0; i < MAX_REGIONS; i++) {
        if (regions[i].size)
            munmap(mappings[i], regions[i].file_offset + regions[i].size);
        regions[i] = i < message->memory.count ? message->memory.regions[i] : (struct region){0};
        if (!regions[i].size)
            continue;
        mappings[i] = mmap(NULL, regions[i].file_offset + regions[i].size, PROT_READ | PROT_WRITE,
                           MAP_SHARED, message->fds[i], 0);
        if (mappings[i] == MAP_FAILED)
            err(EXIT_FAILURE, "mapping the lab's memory");
    }
}

static void serve_request(struct queue *queue, uint16_t head)
{
    const struct vring_desc *table = translate(queue->addresses.desc_user_addr, true);
    struct iovec pieces[QUEUE_SIZE];
    int count = 0, readable = 0;
    for (const struct vring_desc *at = &table[head]; count < QUEUE_SIZE; at = &table[at->next]) {
        pieces[count++] = (struct iovec){translate(at->addr, false), at->len};
        readable += !(at->flags & VRING_DESC_F_WRITE);
        if (!(at->flags & VRING_DESC_F_NEXT))
            break;
    }
    ssize_t length = share_answer((struct pieces){pieces, readable},
                                  (struct pieces){pieces + readable, count - readable});
    if (length == SHARE_LATER) {
        queue->waiting[queue->waiting_count++] = head;
        return;
    }
    struct vring_used *used = translate(queue->addresses.used_user_addr, true);
    used->ring[used->idx % queue->size] = (struct vring_used_elem){head, length};
    __atomic_store_n(&used->idx, used->idx + 1, __ATOMIC_RELEASE);
    eventfd_write(queue->call, 1);
}

static void serve_queue(struct queue *queue)
{
    struct vring_avail *available = translate(queue->addresses.avail_user_addr, true);
    while (queue->next != __atomic_load_n(&available->idx, __ATOMIC_ACQUIRE))
        serve_request(queue, available->ring[queue->next++ % queue->size]);

    unsigned count = queue->waiting_count;
    queue->waiting_count = 0;
    for (unsigned i = 0; i < count; i++)
        serve_request(queue, queue->waiting[i]);
}

static bool receive(int socket, struct message *message)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof message->fds)];
    struct iovec piece = {&message->header, sizeof message->header};
    struct msghdr envelope = {
        .msg_iov = &piece,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    if (recvmsg(socket, &envelope, MSG_WAITALL) != sizeof message->header)
        return false;
    memset(message->fds, -1, sizeof message->fds);
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope);
    if (rights)
        memcpy(message->fds, CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
    size_t size = message->header.size;
    if (size > sizeof message->memory)
        return false;
    return size == 0 || recv(socket, &message->memory, size, MSG_WAITALL) == (ssize_t)size;
}

static void reply(int socket, struct message *message, uint64_t number)
{
    message->header.flags = VERSION_1_REPLY;
    message->header.size = sizeof number;
    struct iovec pieces[] = {{&message->header, sizeof message->header}, {&number, sizeof number}};
    if (writev(socket, pieces, 2) < 0)
        err(EXIT_FAILURE, "answering QEMU");
}

/* Leaves the old descriptor in the message, to be closed with the rest. */
static void replace_fd(int *place, struct message *message)
{
    int old = *place;
    *place = message->fds[0];
    message->fds[0] = old;
}

static void obey(int socket, struct message *message)
{
    struct queue *queue = &queues[message->state.index % QUEUES];
    switch (message->header.request) {
    case GET_FEATURES:
        reply(socket, message,
              1ULL << VIRTIO_F_VERSION_1 | 1ULL << F_PROTOCOL_FEATURES | 1ULL << VHOST_F_LOG_ALL);
        break;
    case GET_PROTOCOL_FEATURES:
        reply(socket, message, PROTOCOL_LOG_SHMFD | PROTOCOL_DEVICE_STATE);
        break;
    case SET_MEM_TABLE:
        map_memory(message);
        break;
    case SET_VRING_NUM:
        queue->size = message->state.num;
        break;
    case SET_VRING_ADDR:
        queue->addresses = message->addresses;
        break;
    case SET_VRING_BASE:
        queue->next = message->state.num;
        break;
    case GET_VRING_BASE: /* which stops the queue */
        replace_fd(&queue->kick, message);
        message->state.num = queue->next;
        reply(socket, message, message->number);
        break;
    case SET_VRING_KICK:
        replace_fd(&queue->kick, message);
        break;
    case SET_VRING_CALL:
        replace_fd(&queue->call, message);
        break;
    case SET_DEVICE_STATE_FD:
        reply(socket, message, NO_DESCRIPTOR);
        break;
    case SET_LOG_BASE:
    case CHECK_DEVICE_STATE:
        reply(socket, message, 0);
        break;
    default:
        break;
    }
    for (size_t i = 0; i < MAX_REGIONS; i++) {
        if (message->fds[i] >= 0)
            close(message->fds[i]);
    }
}

void vhost_serve(int socket)
{
    for (;;) {
        struct pollfd fds[QUEUES + 1] = {[QUEUES] = {socket, POLLIN, 0}};
        int timeout = SWEEP_MS;
        for (size_t i = 0; i < QUEUES; i++) {
            fds[i] = (struct pollfd){queues[i].kick, POLLIN, 0};
            if (queues[i].waiting_count)
                timeout = LOCK_RETRY_MS;
        }
        if (poll(fds, QUEUES + 1, timeout) == 0 && timeout == SWEEP_MS)
            nodes_release_removed();
        if (fds[QUEUES].revents) {
            struct message message = {0};
            if (!receive(socket, &message))
                return;
            obey(socket, &message);
            continue;
        }
        for (size_t i = 0; i < QUEUES; i++) {
            eventfd_t kicks;
            if (fds[i].revents)
                eventfd_read(queues[i].kick, &kicks);
            if (fds[i].revents || queues[i].waiting_count)
                serve_queue(&queues[i]);
        }
    }
}
