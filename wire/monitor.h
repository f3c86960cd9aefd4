/*
 * Between libthaw and thaw-vmm. Both come from one build, so nothing here is a stored format.
 *
 * Requests go over a SOCK_SEQPACKET socket. One with a sequence number is acknowledged by that
 * number once it is done. A request that fails ends the monitor, with the reason in its report.
 */
#ifndef WIRE_MONITOR_H
#define WIRE_MONITOR_H

#include <stdint.h>

/* Raise it with every change, so that a library and a monitor from two builds say so. */
#define MONITOR_WIRE_VERSION 7

/* Where a helper process finds its control socket. */
#define HELPER_CONTROL_FD 3

enum monitor_request_type {
    /* Confines the monitor and builds a paused machine. Descriptors: the report, then /dev/kvm. */
    REQUEST_CREATE = 1,
    /*
     * Descriptors: a state file, and each volume's layers. The first of these two that a monitor
     * gets is followed by a scratch file for each disk.
     */
    REQUEST_REBASE, /* takes the memory and the disks from it */
    REQUEST_LOAD,   /* and the vCPUs and devices too */
    REQUEST_BOOT,   /* descriptors: the kernel, then the parts of the initrd */
    REQUEST_PAUSE,
    REQUEST_RESUME,
    /* Sends on the given stream the machine's state behind its length, then each volume's changes.
     */
    REQUEST_SAVE,
    REQUEST_CONNECT, /* these two bring the host's end of a vsock connection */
    REQUEST_ACCEPT,
    REQUEST_STOP_LISTENING,
    REQUEST_ATTACH_NETWORK,
    REQUEST_START_TIMERS,
    /* Sends on the given stream, behind its length, what to append to the loaded machine state. */
    REQUEST_WORKING_SET,
    REQUEST_REPORT, /* brings the report's counters up to date */
    /* Before the first load. Descriptor: the snapshot's learned profile. */
    REQUEST_USE_PROFILE,
    REQUEST_RECORD_PROFILE, /* sends the next one on the given stream, behind its length */
    REQUEST_SKIP_TIME,      /* moves the guest's clock on by TIME_SKIP_MS, and leaves it running */
};

/* A little more than lies between two rounds of Linux's free page reporting. */
#define TIME_SKIP_MS 2100

enum {
    /* Send STREAM_GREETING before any data, so that the host can tell an answer from a refusal. */
    STREAM_GREET = 1 << 0,
    /* Once the host has closed, do not wait for a guest that has stopped reading. */
    STREAM_ABANDON = 1 << 1,
    STREAM_QUIET = 1 << 2,  /* does not keep the sandbox from being idle */
    STREAM_CELL = 1 << 3,   /* brings a cell for the live interpreter */
    STREAM_PYTHON = 1 << 4, /* brings a command that starts Python */
};

/* What a clone touches, and when a later one has that faulted in. */
enum working_set {
    WORKING_SET_NONE,
    WORKING_SET_START,  /* for a trivial command; before the guest runs */
    WORKING_SET_CELL,   /* for a trivial cell; before the first STREAM_CELL */
    WORKING_SET_PYTHON, /* for a trivial Python program; before the first STREAM_PYTHON */
    WORKING_SET_COUNT
};

#define LEARNED_PROFILE_SIZE_MAX (256U << 10)

#define STREAM_GREETING 0x06
#define LISTENERS_MAX 64
/* The host's ends of its own connections have ports from here on. */
#define FIRST_DYNAMIC_PORT (1U << 30)
#define KERNEL_ARGS_MAX 1024
#define INITRD_PARTS_MAX 2

struct create_request {
    uint32_t wire_version;
    uint32_t cpus; /* 0 only tries the jail */
    uint64_t memory_bytes;
    uint32_t disk_count;
    uint32_t required_jail;
    uint64_t largest_disk_bytes;
    uint64_t disk_bytes_per_second;
    uint32_t recorded_set; /* an enum working_set */
    uint32_t learns;       /* it will get a REQUEST_RECORD_PROFILE */
};

struct monitor_request {
    uint32_t type;
    uint32_t sequence; /* 0 asks for no acknowledgement */
    union {
        struct create_request create;
        struct {
            uint32_t cpu_is_checked; /* another monitor on this host has accepted this state */
        } load;
        struct {
            char kernel_args[KERNEL_ARGS_MAX];
        } boot;
        struct {
            uint32_t port;
            uint32_t flags;
        } stream;
        struct {
            uint64_t bytes_per_second;
        } network;
        struct {
            uint64_t lifetime_ms;
            uint64_t idle_ms;
        } timers;
    };
};

#define END_MESSAGE_MAX 512
#define CONSOLE_SIZE 65536

struct monitor_facts {
    int32_t end_code; /* a THAW_E_ code, once the monitor has ended itself */
    uint32_t jail;
    /* On the monotonic clock. */
    int64_t started_ns;
    int64_t jailed_ns;
    int64_t created_ns;
    int64_t used_ns; /* by a stream or a network frame; DEADLINE_NEVER while a stream is open */
    uint64_t disk_read_bytes;
    uint64_t disk_written_bytes;
    uint64_t changed_disk_bytes;
    uint64_t free_page_reports; /* it wraps, so only a change tells anything */
    uint64_t vsock_is_down;     /* its driver has let go of it */
    uint64_t console_total;     /* bytes ever written */
    char end_message[END_MESSAGE_MAX];
};

/* In a memory file, so that it outlasts a monitor that crashes. The library trusts none of it. */
struct monitor_report {
    struct monitor_facts facts;
    char console[CONSOLE_SIZE]; /* a ring */
};

#endif
