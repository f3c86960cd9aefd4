/* Copies trees between the host and a guest. */
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"
#include "lib/guest/file_call.h"
#include "wire/guest_tree.h"

#define DEFAULT_MAX_BYTES (64 * GIB)

struct transfer {
    struct tree_copy copy;
    struct file_call *call;
    int32_t status; /* of the stream */
    thaw_error *error;
};

static bool send_frames(struct tree_copy *copy, struct buffer *frames)
{
    struct transfer *transfer = CONTAINER_OF(copy, struct transfer, copy);
    struct channel *channel = &transfer->call->channel;
    transfer->status = channel_expect_silence(channel, transfer->error);
    if (transfer->status == THAW_OK)
        transfer->status =
            channel_send(channel, frames, file_call_deadline(transfer->call), transfer->error);
    buffer_consume(frames, frames->length);
    return transfer->status == THAW_OK;
}

static bool receive_frame(struct tree_copy *copy, struct guest_frame *frame)
{
    struct transfer *transfer = CONTAINER_OF(copy, struct transfer, copy);
    transfer->status = channel_read(&transfer->call->channel, file_call_deadline(transfer->call),
                                    frame, transfer->error);
    return transfer->status == THAW_OK;
}

static int32_t conclude(struct transfer *transfer, bool copied, const char *action,
                        const char *host_path)
{
    struct file_call *call = transfer->call;
    struct tree_copy *copy = &transfer->copy;
    thaw_error *error = transfer->error;
    if (copied)
        return channel_await_done(&call->channel, file_call_deadline(call), error);
    TRY(transfer->status);
    if (copy->failure == EPROTO)
        return channel_nonsense(error);
    if (copy->failure == E2BIG)
        return fail(error, THAW_E_LIMIT, "%s is larger than the limit of %" PRIu64 " bytes",
                    call->path, call->options.max_bytes);
    if (copy->failure == ELOOP && copy->depth == 0 && copy->distrust)
        return fail_invalid(
            error, "%s is a symbolic link; end it with / to copy into its directory", host_path);
    text_make_one_line(copy->path);
    errno = copy->failure;
    return fail_errno(error, "cannot %s %s%.1000s", action, host_path, copy->path);
}

int32_t thaw_copy_in(thaw_sandbox *sandbox, const char *host_path, const char *guest_path,
                     const thaw_file_options *options, thaw_error *error)
{
    AUTO_FILE_CALL struct file_call call = {
        .type = GUEST_COPY_IN, .name = "copy_in", .path = guest_path};
    struct stat info;
    if (!host_path)
        return fail_invalid(error, "a path on the host is needed");
    if (lstat(host_path, &info) < 0)
        return fail_errno(error, "cannot copy %s", host_path);
    /* The guest learns the last name, and no more of the host's paths. */
    call.source = host_path + strlen(host_path);
    while (call.source > host_path && call.source[-1] == '/')
        call.source--;
    while (call.source > host_path && call.source[-1] != '/')
        call.source--;
    TRY(file_call_start(&call, guest_of(sandbox), options, error));
    struct transfer transfer = {.copy.send = send_frames, .call = &call, .error = error};
    return conclude(&transfer, tree_send(&transfer.copy, host_path), "copy", host_path);
}

int32_t thaw_copy_out(thaw_sandbox *sandbox, const char *guest_path, const char *host_path,
                      const thaw_file_options *options, thaw_error *error)
{
    AUTO_FILE_CALL struct file_call call = {
        .type = GUEST_COPY_OUT, .name = "copy_out", .path = guest_path};
    if (!host_path || !*host_path)
        return fail_invalid(error, "a path on the host is needed");
    TRY(file_call_start(&call, guest_of(sandbox), options, error));
    if (!call.options.max_bytes)
        call.options.max_bytes = DEFAULT_MAX_BYTES;
    struct transfer transfer = {
        .copy = {.receive = receive_frame, .distrust = true, .bytes_left = call.options.max_bytes},
        .call = &call,
        .error = error,
    };
    bool copied = tree_receive(&transfer.copy, guest_path, host_path);
    return conclude(&transfer, copied, "copy to", host_path);
}
