/* A thread that takes a file server's notices in order, and may block on each. */
#ifndef GUEST_INIT_NOTICE_QUEUE_H
#define GUEST_INIT_NOTICE_QUEUE_H

#include <pthread.h>

#include "base/buffer.h"
#include "wire/share.h"

/* `message` starts with its header. */
typedef void notice_handler(const struct fuse_out_header *header, const uint8_t *message);

struct notice_queue {
    notice_handler *handle;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct buffer waiting;
    bool is_busy;
};

bool notice_queue_start(struct notice_queue *queue, notice_handler *handle);
bool notice_queue_add(struct notice_queue *queue, const uint8_t *message, size_t length);
void notice_queue_await_idle(struct notice_queue *queue, int64_t timeout_ms);

#endif
