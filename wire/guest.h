/*
 * What libthaw and guest-init say to each other; docs/guest.md has the conversations.
 *
 * A snapshot keeps its guest-init for ever. So no number here ever changes, and a new meaning,
 * even a new flag, takes a new frame type or a new field. thaw_worker/link.py repeats some.
 */
#ifndef WIRE_GUEST_H
#define WIRE_GUEST_H

#include "base/buffer.h"

/* Counts additions. The answer to a ping carries it. */
#define GUEST_VERSION 3

#define GUEST_READY_PORT 1   /* of the host */
#define GUEST_CONTROL_PORT 2 /* ping, freeze and wake, served strictly in order */
#define GUEST_REQUEST_PORT 3

/* Frames and their fields both start with two little-endian words: a type and a length. */
#define GUEST_HEADER_SIZE 8
#define GUEST_FRAME_MAX (4U << 20)
/* How much of a stream one frame usually carries. */
#define GUEST_CHUNK_SIZE (64U << 10)

enum guest_type {
    /* Plain bytes, never empty. Every other frame holds fields. */
    GUEST_DATA = 1, /* stdin, a file's content, or a part of what the next frame describes */
    GUEST_STDOUT = 2,
    GUEST_STDERR = 3,

    /* Within a conversation */
    GUEST_OK = 16,
    GUEST_ERROR = 17,
    GUEST_END_OF_DATA = 18,
    GUEST_STARTED = 19,
    GUEST_ENDED = 20,
    GUEST_CANCEL = 21,
    GUEST_SEEN = 22,
    GUEST_ENTRY = 23,
    GUEST_VALUE = 24,
    GUEST_DISPLAY = 25,
    GUEST_EXCEPTION = 26,
    GUEST_REPORT = 27,

    /* Requests, one to a connection */
    GUEST_PING = 64,
    GUEST_FREEZE = 65,
    GUEST_WAKE = 66,
    GUEST_EXEC = 67,
    GUEST_ATTACH = 68,
    GUEST_SIGNAL = 69,
    GUEST_RESIZE = 70,
    GUEST_LIST_COMMANDS = 71,
    GUEST_EVAL = 72,
    GUEST_FORGET = 73,
    GUEST_READ = 74,
    GUEST_WRITE = 75,
    GUEST_STAT = 76,
    GUEST_LIST = 77,
    GUEST_MKDIR = 78,
    GUEST_MOVE = 79,
    GUEST_REMOVE = 80,
    GUEST_WATCH = 81,
    GUEST_COPY_IN = 82,
    GUEST_COPY_OUT = 83,
    /* These two go to the control port, so that they come before a wake. */
    GUEST_NETWORK = 84,
    GUEST_AUDIT = 85,
    /* So do these three. The first sets its stream aside for the mount that follows. */
    GUEST_SHARE_STREAM = 86,
    GUEST_MOUNT = 87,
    GUEST_UNMOUNT = 88,
    GUEST_CHANGES = 89,
    GUEST_CONNECT = 90,
    GUEST_PEEK = 91,
};

/* A number is 8 bytes, and a text ends with its NUL. A list repeats its field. */
enum guest_tag {
    TAG_VERSION = 1,
    TAG_ERRNO = 2,
    TAG_MESSAGE = 3,
    TAG_SYNC = 4,
    TAG_TIME_NS = 5,
    TAG_ENTROPY = 6,
    TAG_CLONE = 7,
    TAG_FLAGS = 8,
    TAG_ARGV = 9,
    TAG_ENV = 10,
    TAG_WORKDIR = 11,
    TAG_USER = 12,
    TAG_TIMEOUT_MS = 13,
    TAG_LIMIT = 14,
    TAG_ROWS = 15,
    TAG_COLUMNS = 16,
    TAG_PID = 17,
    TAG_SIGNAL = 18,
    TAG_END = 19,
    TAG_STATUS = 20,
    TAG_RUNNING = 21,
    TAG_LENGTH = 22,
    TAG_CODE = 23,
    TAG_CONTEXT = 24,
    TAG_CELL_ENV = 25,
    TAG_PREPARE = 26,
    TAG_CELL = 27,
    TAG_MIME = 28,
    TAG_ITEM = 29,
    TAG_NAME = 30,
    TAG_PATH = 31,
    TAG_TARGET = 32,
    TAG_MODE = 33,
    TAG_UID = 34,
    TAG_GID = 35,
    TAG_OWNER = 36,
    TAG_GROUP = 37,
    TAG_CHANGE = 38,
    TAG_ADDRESS = 39,
    TAG_NETMASK = 40,
    TAG_ROUTER = 41,
    TAG_MTU = 42,
    TAG_GATEWAY = 43,
    TAG_ABORT = 44,
    TAG_RESOLV_CONF = 45,
    TAG_CERTIFICATE = 46,
    TAG_REPORT = 47,
    TAG_PARENT = 48,
    TAG_STAMP = 49,   /* of a file on the host */
    TAG_APPLIED = 50, /* the stamp of the guest's file that was written there */
    TAG_LANGUAGE = 51,
    TAG_PORT = 52,
    TAG_ATTRIBUTE = 53,
    TAG_PASSTHROUGH = 54,
    TAG_FIRST_UNKNOWN, /* a request with a tag from here on is refused... */

    TAG_FIRST_OPTIONAL = 0x8000, /* ...but from here on, an unknown one is skipped */
    TAG_CPU_US = 0x8000,
    TAG_DATA_FORMS = 0x8001,
    TAG_PRIVILEGED = 0x8002,
    TAG_ATTRIBUTE_PREFIX = 0x8003,
};

/* The values of TAG_FLAGS, TAG_END and TAG_CHANGE are those of thaw.h. */
enum {
    GUEST_EXEC_STDIN = 1 << 0,
    GUEST_EXEC_PTY = 1 << 1,
    GUEST_EXEC_BACKGROUND = 1 << 2,
};

enum {
    GUEST_FILE_PARENTS = 1 << 0,
    GUEST_FILE_APPEND = 1 << 1,
    GUEST_FILE_RECURSIVE = 1 << 2,
};

enum {
    GUEST_MOUNT_WRITABLE = 1 << 0,
    GUEST_MOUNT_OVERLAY = 1 << 1,
    GUEST_MOUNT_FILE = 1 << 2,
};

enum {
    GUEST_UNMOUNT_DISCARD = 1 << 0, /* an overlay's changes go too */
};

/* Of an overlay's ENTRY and REPORT. */
enum {
    GUEST_ENTRY_HIDES_HOST = 1 << 0, /* a directory that holds only what is listed */
    GUEST_REPORT_LOST_BASE = 1 << 0, /* the host removed a file that the guest had changed */
};

enum guest_end {
    GUEST_END_EXITED = 1,
    GUEST_END_SIGNALED = 2,
    GUEST_END_TIMEOUT = 3,
    GUEST_END_OUT_OF_MEMORY = 4,
    GUEST_END_OUTPUT_LIMIT = 5,
    GUEST_END_NOT_FOUND = 6,
    GUEST_END_CANNOT_RUN = 7,
};

enum guest_cell_end {
    GUEST_CELL_OK = 1,
    GUEST_CELL_EXCEPTION = 2,
    GUEST_CELL_INTERRUPTED = 3,
    GUEST_CELL_TIMEOUT = 4,
    GUEST_CELL_CRASHED = 5,
};

enum guest_change {
    GUEST_CHANGE_CREATE = 1,
    GUEST_CHANGE_WRITE = 2,
    GUEST_CHANGE_REMOVE = 3,
    GUEST_CHANGE_RENAME = 4,
    GUEST_CHANGE_CHMOD = 5,
    GUEST_CHANGE_OVERFLOW = 6,
};

enum guest_report {
    GUEST_REPORT_FORK = 1,
    GUEST_REPORT_EXEC = 2,
    GUEST_REPORT_EXIT = 3,
    GUEST_REPORT_OPEN = 4,
    GUEST_REPORT_WRITE = 5,
    GUEST_REPORT_LOST = 6, /* a queue of the kernel's overflowed */
};

/* Where TAG_CERTIFICATE is put: alone, and at the end of the system's bundle. */
#define GUEST_CA_FOLDER "/usr/local/share/ca-certificates"
#define GUEST_CA_FILE GUEST_CA_FOLDER "/thaw-gateway.crt"
#define GUEST_CA_BUNDLE "/etc/ssl/certs/ca-certificates.crt"
#define GUEST_RED_HAT_BUNDLE "/etc/pki/tls/certs/ca-bundle.crt"

/* An interrupted cell has this long to stop before its interpreter is killed. */
#define GUEST_INTERRUPT_GRACE_MS 5000

/* With this status, a template's interpreter asks to be replaced before its first cell. */
#define GUEST_WORKER_STALE_STATUS 75

/* A frame, or one of its fields. It points into the buffer that it was read from. */
struct guest_frame {
    uint32_t type;
    uint32_t length;
    const uint8_t *data;
};

/* A buffer's content, to be taken apart with guest_split. */
static inline struct guest_frame guest_content(const struct buffer *buffer)
{
    return (struct guest_frame){0, buffer->data ? (uint32_t)buffer->length : 0, buffer->data};
}

/* ---- Writing. The guest_put calls add to the last frame. One that is too long fails. ---- */

void guest_header(uint8_t header[GUEST_HEADER_SIZE], uint32_t type, size_t length);
void guest_begin(struct buffer *buffer, uint32_t type);
void guest_put_plain(struct buffer *buffer, const void *data, size_t length);
void guest_put_bytes(struct buffer *buffer, uint32_t tag, const void *data, size_t length);
void guest_put_number(struct buffer *buffer, uint32_t tag, uint64_t number);
/* These two leave out what is NULL. */
void guest_put_text(struct buffer *buffer, uint32_t tag, const char *text);
void guest_put_texts(struct buffer *buffer, uint32_t tag, const char *const *texts);

/* Sends what the socket takes at once. False if it, or the buffer, has failed. */
bool guest_flush(int fd, struct buffer *buffer);

/* ---- Reading ---- */

enum guest_read {
    GUEST_READ_FRAME,
    GUEST_READ_WAIT,
    GUEST_READ_CLOSED,
    GUEST_READ_BAD, /* malformed, or too long for the memory that is left */
};

/* Never blocks. The frame is well formed, and good until `buffer` is used again. */
enum guest_read guest_read(int fd, struct buffer *buffer, struct guest_frame *frame);

/* Whether a whole frame was read ahead, which no poll would tell. */
bool guest_frame_waits(const struct buffer *buffer);

/* Takes the first frame or field off `rest`. False if no whole one is there. */
bool guest_split(struct guest_frame *rest, struct guest_frame *first);

/* A field that is missing, or has the wrong form, reads as false, 0 or NULL. */
bool guest_field(const struct guest_frame *frame, uint32_t tag, struct guest_frame *field);
uint64_t guest_number(const struct guest_frame *frame, uint32_t tag);
const char *guest_text(const struct guest_frame *frame, uint32_t tag);

/* The caller frees the list, but not its texts. NULL when memory runs out. */
const char **guest_texts(const struct guest_frame *frame, uint32_t tag);

/* Finds a field that this version must not ignore, yet does not know. */
bool guest_unknown_field(const struct guest_frame *frame, uint32_t *tag);

#endif
