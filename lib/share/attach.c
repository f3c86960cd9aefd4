#include "lib/share/attach.h"

#include <time.h>

#include "wire/share.h"

/* For a caller who has set no limit. A restore has the host look at every file the guest knows. */
#define ANSWER_TIMEOUT_MS (5 * GUEST_ANSWER_TIMEOUT_MS)

static int32_t open_control(struct channel *channel, struct guest *guest, enum stream_use use,
                            const struct buffer *request, deadline_t deadline, thaw_error *error)
{
    if (guest->has_own_agent)
        return fail(error, THAW_E_UNSUPPORTED, "a sandbox with its own agent cannot share folders");
    if (request->failed)
        return fail_no_memory(error);
    TRY(guest->operations->connect(guest, GUEST_CONTROL_PORT, use, &channel->fd, error));
    channel->guest = guest_retain(guest);
    return channel_send(channel, request, deadline, error);
}

static int32_t call(struct guest *guest, const struct buffer *request, deadline_t deadline,
                    thaw_error *error)
{
    AUTO_CHANNEL struct channel channel = {0};
    if (deadline == DEADLINE_NEVER)
        deadline = deadline_after_ms(ANSWER_TIMEOUT_MS);
    TRY(open_control(&channel, guest, FOR_CALL, request, deadline, error));
    int32_t status = channel_expect_ok(&channel, deadline, error);
    if (channel.refusal.type && guest_number(&channel.refusal, TAG_ERRNO) == ENOSYS)
        return fail(error, THAW_E_UNSUPPORTED,
                    "this sandbox's guest-init is too old for shared folders; 'thaw reboot' gives "
                    "a sandbox or a snapshot the present one");
    return status;
}

static int32_t ask_to_mount(struct guest *guest, const struct share *share, bool is_file,
                            deadline_t deadline, thaw_error *error)
{
    static const uint64_t flags[] = {
        [THAW_MOUNT_READ_WRITE] = GUEST_MOUNT_WRITABLE,
        [THAW_MOUNT_OVERLAY] = GUEST_MOUNT_OVERLAY,
        [THAW_MOUNT_PASSTHROUGH] = GUEST_MOUNT_WRITABLE,
    };
    /* The clock of files' times, which lags behind the precise one. */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    AUTO_BUFFER struct buffer request = {0};
    guest_begin(&request, GUEST_MOUNT);
    guest_put_text(&request, TAG_PATH, share->guest_path);
    guest_put_number(&request, TAG_FLAGS, flags[share->mode] | (is_file ? GUEST_MOUNT_FILE : 0));
    if (share->mode == THAW_MOUNT_PASSTHROUGH)
        guest_put_number(&request, TAG_PASSTHROUGH, true);
    guest_put_text(&request, TAG_USER, guest->defaults->user);
    guest_put_number(&request, TAG_TIME_NS, (uint64_t)share_time_ns(now.tv_sec, now.tv_nsec));
    return error_prefix(error, call(guest, &request, deadline, error), "cannot mount %s",
                        share->guest_path);
}

int32_t share_attach(const struct shares_owner *owner, struct share *share, deadline_t deadline,
                     thaw_error *error)
{
    AUTO_CLOSE int root = -1;
    bool is_file;
    bool is_writable = mode_writes_to_host(share->mode);
    TRY(share_open_root(share->host_path, is_writable, &root, &is_file, error));

    AUTO_BUFFER struct buffer request = {0};
    AUTO_CHANNEL struct channel channel = {0};
    guest_begin(&request, GUEST_SHARE_STREAM);
    TRY(open_control(&channel, owner->guest, FOR_STANDING, &request, deadline, error));
    AUTO_CLOSE int stream = take_fd(&channel.fd);
    struct share_server_setup setup = {
        .support = owner->store->support,
        .host_path = share->host_path,
        .is_writable = is_writable,
        .is_passthrough = share->mode == THAW_MOUNT_PASSTHROUGH,
        .required_jail = owner->required_jail,
        .root = root,
        .stream = stream,
    };
    struct share_server *server;
    TRY(share_server_start(&setup, &server, deadline, error));
    /* Or the relay would not notice if the server ended now. */
    close_fd(&stream);

    int32_t status = ask_to_mount(owner->guest, share, is_file, deadline, error);
    share_server_stop(status == THAW_OK ? share->server : server);
    if (status == THAW_OK)
        share->server = server;
    return status;
}

int32_t share_detach(const struct shares_owner *owner, const char *guest_path, uint64_t flags,
                     deadline_t deadline, thaw_error *error)
{
    AUTO_BUFFER struct buffer request = {0};
    guest_begin(&request, GUEST_UNMOUNT);
    guest_put_text(&request, TAG_PATH, guest_path);
    guest_put_number(&request, TAG_FLAGS, flags);
    return error_prefix(error, call(owner->guest, &request, deadline, error), "cannot unmount %s",
                        guest_path);
}
