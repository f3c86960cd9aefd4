#include "lib/guest/channel.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/string_list.h"
#include "base/util.h"

/* A Unix socket takes a frame of this size whole or not at all. */
#define WRITE_CHUNK (32 * KIB)
#define GUEST_MESSAGE_MAX 1024
#define ERRNO_MAX 4095

static int32_t explain_break(struct channel *channel, thaw_error *error)
{
    TRY(channel->guest->operations->check(channel->guest, error));
    return fail(error, THAW_E_DISCONNECTED, "the stream to the guest broke");
}

static int32_t explain(struct channel *channel, thaw_error *error)
{
    if (errno == ETIMEDOUT)
        return fail(error, THAW_E_TIMEOUT, "the guest did not answer in time");
    return explain_break(channel, error);
}

static uint32_t port_for(const struct buffer *request)
{
    struct guest_frame content = guest_content(request);
    struct guest_frame frame = {0};
    guest_split(&content, &frame);
    bool control = frame.type == GUEST_PING || frame.type == GUEST_FREEZE ||
                   frame.type == GUEST_WAKE || frame.type == GUEST_NETWORK;
    return control ? GUEST_CONTROL_PORT : GUEST_REQUEST_PORT;
}

int32_t channel_open(struct channel *channel, struct guest *guest, enum stream_use use,
                     const struct buffer *request, deadline_t deadline, thaw_error *error)
{
    *channel = (struct channel){.fd = -1};
    if (request->failed)
        return fail(error, THAW_E_LIMIT, "a request to the guest may hold at most %llu MiB",
                    GUEST_FRAME_MAX / MIB);
    if (guest->has_own_agent)
        return fail(error, THAW_E_UNSUPPORTED,
                    "this sandbox runs its own agent, which only raw vsock reaches");
    TRY(guest->operations->connect(guest, port_for(request), use, &channel->fd, error));
    channel->guest = guest_retain(guest);
    return channel_send(channel, request, deadline, error);
}

int32_t channel_send(struct channel *channel, const struct buffer *frames, deadline_t deadline,
                     thaw_error *error)
{
    if (!io_send_all(channel->fd, frames->data, frames->length, deadline))
        return explain(channel, error);
    return THAW_OK;
}

int channel_take_fd(struct channel *channel)
{
    if (channel->guest->operations->disconnect)
        channel->guest->operations->disconnect(channel->guest, channel->fd);
    buffer_free(&channel->input);
    guest_release(TAKE_POINTER(channel->guest));
    return take_fd(&channel->fd);
}

void channel_close(struct channel *channel)
{
    if (!channel->guest)
        return;
    /* A child of the caller that has yet to exec may hold the descriptor too. */
    shutdown(channel->fd, SHUT_RDWR);
    close(channel_take_fd(channel));
}

int32_t channel_nonsense(thaw_error *error)
{
    return fail(error, THAW_E_PROTOCOL, "the guest sent a reply that makes no sense");
}

static int32_t code_for_guest_errno(uint64_t number)
{
    if (number == ENOSYS)
        return THAW_E_UNSUPPORTED;
    if (number == EINVAL || number == ELOOP)
        return THAW_E_INVALID;
    /* THAW_E_TIMEOUT would tell the caller to try again. */
    return number == ETIMEDOUT ? THAW_E_SYSTEM : error_code_for_errno((int)number);
}

static int32_t pass_on_error(const struct guest_frame *frame, thaw_error *error)
{
    char message[GUEST_MESSAGE_MAX];
    snprintf(message, sizeof message, "%s", guest_text(frame, TAG_MESSAGE) ?: "the guest failed");
    text_make_one_line(message);
    uint64_t number = guest_number(frame, TAG_ERRNO);
    int32_t status = fail(error, code_for_guest_errno(number), "%s", message);
    error_keep_errno(error, number <= ERRNO_MAX ? (int32_t)number : 0);
    return status;
}

int32_t channel_read(struct channel *channel, deadline_t deadline, struct guest_frame *frame,
                     thaw_error *error)
{
    /* The guest says no more after a refusal, so another read would wait for ever. */
    if (channel->refusal.type)
        return pass_on_error(&channel->refusal, error);
    for (;;) {
        switch (guest_read(channel->fd, &channel->input, frame)) {
        case GUEST_READ_FRAME:
            if (frame->type != GUEST_ERROR)
                return THAW_OK;
            channel->refusal = *frame;
            return pass_on_error(frame, error);
        case GUEST_READ_BAD:
            return channel->input.failed ? fail_no_memory(error) : channel_nonsense(error);
        case GUEST_READ_CLOSED:
            return explain_break(channel, error);
        case GUEST_READ_WAIT:
            if (!io_wait(channel->fd, POLLIN, deadline))
                return explain(channel, error);
        }
    }
}

int32_t channel_read_answer(struct channel *channel, deadline_t deadline, struct guest_frame *frame,
                            thaw_error *error)
{
    if (deadline != DEADLINE_NEVER)
        return channel_read(channel, deadline, frame, error);
    int64_t asked_ns = clock_now_ns();
    for (;;) {
        deadline = guest_answer_deadline(channel->guest, asked_ns);
        bool is_last_try = deadline_left_ms(deadline) == 0;
        int32_t status = channel_read(channel, deadline, frame, error);
        if (status != THAW_E_TIMEOUT || is_last_try)
            return status;
    }
}

int32_t channel_expect_ok(struct channel *channel, deadline_t deadline, thaw_error *error)
{
    struct guest_frame frame = {0};
    TRY(channel_read_answer(channel, deadline, &frame, error));
    return frame.type == GUEST_OK ? THAW_OK : channel_nonsense(error);
}

int32_t channel_await_done(struct channel *channel, deadline_t deadline, thaw_error *error)
{
    struct guest_frame frame;
    TRY(channel_read(channel, deadline, &frame, error));
    return frame.type == GUEST_OK ? THAW_OK : channel_nonsense(error);
}

int32_t channel_expect_silence(struct channel *channel, thaw_error *error)
{
    struct guest_frame frame;
    int32_t status = channel_read(channel, 0, &frame, error);
    if (status == THAW_OK)
        return channel_nonsense(error);
    return status == THAW_E_TIMEOUT ? THAW_OK : status;
}

int32_t channel_call(struct guest *guest, const struct buffer *request, deadline_t deadline,
                     thaw_error *error)
{
    AUTO_CHANNEL struct channel channel;
    TRY(channel_open(&channel, guest, FOR_CALL, request, deadline, error));
    return channel_expect_ok(&channel, deadline, error);
}

/* Sends all of a frame or none, so that a timeout leaves nothing half said. */
static bool send_frame(int fd, uint32_t type, const uint8_t *data, size_t length,
                       deadline_t deadline)
{
    uint8_t header[GUEST_HEADER_SIZE];
    guest_header(header, type, length);
    struct iovec parts[] = {{header, sizeof header}, {(void *)data, length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    ssize_t count;
    while ((count = sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL)) < 0) {
        if (errno != EINTR && (errno != EAGAIN || !io_wait(fd, POLLOUT, deadline)))
            return false;
    }
    /* Only a host with tiny socket buffers splits a frame, and then far behind its header. */
    size_t sent = (size_t)count - sizeof header;
    if (sent == length ||
        io_send_all(fd, data + sent, length - sent, deadline_after_ms(CHANNEL_DEFAULT_TIMEOUT_MS)))
        return true;
    shutdown(fd, SHUT_RDWR);
    errno = EPIPE;
    return false;
}

int32_t channel_write(struct channel *channel, const void *data, uint64_t length,
                      deadline_t deadline, uint64_t *written, thaw_error *error)
{
    uint64_t done = 0;
    while (done < length) {
        size_t count = MIN(length - done, WRITE_CHUNK);
        if (send_frame(channel->fd, GUEST_DATA, (const uint8_t *)data + done, count,
                       done ? 0 : deadline))
            done += count;
        else if (done == 0)
            return explain(channel, error);
        else
            break;
    }
    *written = done;
    return THAW_OK;
}

int32_t channel_tell(struct channel *channel, enum guest_type type, deadline_t deadline,
                     thaw_error *error)
{
    return send_frame(channel->fd, type, NULL, 0, deadline) ? THAW_OK : explain(channel, error);
}

int32_t channel_check_env(const char *const *env, thaw_error *error)
{
    for (; env && *env; env++) {
        if (**env == '=' || !strchr(*env, '='))
            return fail_invalid(error, "an environment entry must be NAME=value: %s", *env);
    }
    return THAW_OK;
}

static int32_t put_workdir(struct buffer *request, const char *base, const char *workdir,
                           thaw_error *error)
{
    AUTO_FREE char *joined = NULL;
    if (workdir && base && workdir[0] != '/' && asprintf(&joined, "%s/%s", base, workdir) < 0) {
        joined = NULL;
        return fail_no_memory(error);
    }
    const char *chosen = joined ?: workdir ?: base;
    guest_put_text(request, TAG_WORKDIR, chosen && *chosen ? chosen : NULL);
    return THAW_OK;
}

int32_t channel_put_setting(struct buffer *request, struct guest *guest, const char *user,
                            const char *workdir, const char *const *env, thaw_error *error)
{
    const struct command_defaults *defaults = guest->defaults;
    TRY(channel_check_env(env, error));
    AUTO_STRINGS char **merged = NULL;
    if (!strings_merge(&merged, CONST_STRINGS(defaults->env)) ||
        (guest->operations->add_env && !guest->operations->add_env(guest, &merged)) ||
        !strings_merge(&merged, env))
        return fail_no_memory(error);
    guest_put_texts(request, TAG_ENV, CONST_STRINGS(merged));
    guest_put_text(request, TAG_USER, user ?: defaults->user);
    return put_workdir(request, defaults->workdir, workdir, error);
}
