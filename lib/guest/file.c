/* The handles on a guest's files: for reading, for writing and for watching. */
#include <string.h>

#include "base/util.h"
#include "lib/guest/file_call.h"
#include "lib/host/api.h"

struct thaw_file {
    struct channel channel;
    bool writing;
    bool at_end; /* the end was read, or sent */
    bool stored;
    struct guest_frame unread;
};

struct thaw_watch {
    struct channel channel;
};

/* Hands over the call's channel once the guest has agreed. */
static int32_t establish(struct file_call *call, struct guest *guest,
                         const thaw_file_options *options, struct channel *channel,
                         thaw_error *error)
{
    int32_t status = file_call_complete(call, guest, options, error);
    if (status == THAW_OK)
        *channel = call->channel;
    else
        file_call_close(call);
    return status;
}

static int32_t open_file(struct file_call *call, struct guest *guest,
                         const thaw_file_options *options, thaw_file **file, thaw_error *error)
{
    thaw_file *opened = calloc(1, sizeof *opened);
    if (!opened)
        return fail_no_memory(error);
    opened->writing = call->type == GUEST_WRITE;
    int32_t status = establish(call, guest, options, &opened->channel, error);
    if (status == THAW_OK)
        *file = opened;
    else
        free(opened);
    return status;
}

int32_t thaw_file_open(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                       thaw_file **file, thaw_error *error)
{
    struct file_call call = {.type = GUEST_READ, .name = "file_open", .path = path};
    return open_file(&call, guest_of(sandbox), options, file, error);
}

int32_t thaw_file_create(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                         thaw_file **file, thaw_error *error)
{
    struct file_call call = {.type = GUEST_WRITE, .name = "file_create", .path = path};
    return open_file(&call, guest_of(sandbox), options, file, error);
}

int32_t thaw_file_read(thaw_file *file, void *buffer, uint64_t capacity, int64_t timeout_ms,
                       uint64_t *length, thaw_error *error)
{
    if (file->writing || capacity == 0)
        return fail_invalid(error, "reading needs room, and a file from thaw_file_open");
    if (file->unread.length == 0 && !file->at_end) {
        struct guest_frame frame;
        TRY(channel_read(&file->channel, deadline_after_ms(timeout_ms), &frame, error));
        if (frame.type == GUEST_DATA)
            file->unread = frame;
        else if (frame.type == GUEST_END_OF_DATA)
            file->at_end = true;
        else
            return channel_nonsense(error);
    }
    uint32_t count = (uint32_t)MIN(capacity, file->unread.length);
    if (count > 0) {
        memcpy(buffer, file->unread.data, count);
        file->unread.data += count;
        file->unread.length -= count;
    }
    *length = count;
    return THAW_OK;
}

int32_t thaw_file_write(thaw_file *file, const void *data, uint64_t length, int64_t timeout_ms,
                        uint64_t *written, thaw_error *error)
{
    if (!file->writing || file->at_end)
        return fail_invalid(error, "the file is not open for writing");
    TRY(channel_expect_silence(&file->channel, error));
    return channel_write(&file->channel, data, length, deadline_after_ms(timeout_ms), written,
                         error);
}

int32_t thaw_file_finish(thaw_file *file, int64_t timeout_ms, thaw_error *error)
{
    deadline_t deadline = deadline_after_ms(timeout_ms);
    if (!file->writing)
        return fail_invalid(error, "the file is not open for writing");
    if (!file->at_end)
        TRY(channel_tell(&file->channel, GUEST_END_OF_DATA, deadline, error));
    file->at_end = true;
    if (!file->stored)
        TRY(channel_await_done(&file->channel, deadline, error));
    file->stored = true;
    return THAW_OK;
}

int32_t thaw_file_fd(const thaw_file *file)
{
    return file->channel.fd;
}

void thaw_file_close(thaw_file *file)
{
    if (file)
        channel_close(&file->channel);
    free(file);
}

int32_t thaw_watch_start(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                         thaw_watch **watch, thaw_error *error)
{
    struct file_call call = {.type = GUEST_WATCH, .name = "watch", .path = path};
    thaw_watch *started = calloc(1, sizeof *started);
    if (!started)
        return fail_no_memory(error);
    int32_t status = establish(&call, guest_of(sandbox), options, &started->channel, error);
    if (status == THAW_OK)
        *watch = started;
    else
        free(started);
    return status;
}

int32_t thaw_watch_read(thaw_watch *watch, int64_t timeout_ms, thaw_watch_event *event,
                        thaw_error *error)
{
    struct guest_frame entry;
    TRY(channel_read(&watch->channel, deadline_after_ms(timeout_ms), &entry, error));
    uint64_t change = guest_number(&entry, TAG_CHANGE);
    thaw_watch_event own = {.change = (uint32_t)change, .name = guest_text(&entry, TAG_NAME)};
    if (entry.type != GUEST_ENTRY || !own.name || change == 0 || change > THAW_CHANGE_OVERFLOW)
        return channel_nonsense(error);
    return API_WRITE(event, &own, error);
}

int32_t thaw_watch_fd(const thaw_watch *watch)
{
    return watch->channel.fd;
}

void thaw_watch_close(thaw_watch *watch)
{
    if (watch)
        channel_close(&watch->channel);
    free(watch);
}
