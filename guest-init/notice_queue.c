#include "guest-init/notice_queue.h"

#include <time.h>

static struct buffer take_waiting(struct notice_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    while (queue->waiting.length == 0) {
        queue->is_busy = false;
        pthread_cond_broadcast(&queue->changed);
        pthread_cond_wait(&queue->changed, &queue->lock);
    }
    struct buffer taken = queue->waiting;
    queue->waiting = (struct buffer){0};
    pthread_mutex_unlock(&queue->lock);
    return taken;
}

static void *work(void *self)
{
    struct notice_queue *queue = self;
    for (;;) {
        AUTO_BUFFER struct buffer batch = take_waiting(queue);
        while (batch.length > 0) {
            struct fuse_out_header header;
            memcpy(&header, batch.data, sizeof header);
            queue->handle(&header, batch.data);
            buffer_consume(&batch, header.len);
        }
    }
    return NULL;
}

bool notice_queue_start(struct notice_queue *queue, notice_handler *handle)
{
    pthread_t thread;
    pthread_condattr_t attributes;
    *queue = (struct notice_queue){.handle = handle, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->changed, &attributes);
    return pthread_create(&thread, NULL, work, queue) == 0;
}

bool notice_queue_add(struct notice_queue *queue, const uint8_t *message, size_t length)
{
    pthread_mutex_lock(&queue->lock);
    buffer_add(&queue->waiting, message, length);
    bool is_added = !queue->waiting.failed;
    queue->is_busy = true;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    return is_added;
}

void notice_queue_await_idle(struct notice_queue *queue, int64_t timeout_ms)
{
    deadline_t deadline = deadline_after_ms(timeout_ms);
    struct timespec until = {deadline / NS_PER_SECOND, deadline % NS_PER_SECOND};
    pthread_mutex_lock(&queue->lock);
    while (queue->is_busy && pthread_cond_timedwait(&queue->changed, &queue->lock, &until) == 0)
        continue;
    pthread_mutex_unlock(&queue->lock);
}
