#include "tests/support/fake_guest.h"

static int open_scripted(struct fake_guest *fake)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    if (fake->peer > 0)
        close(fake->peer);
    fake->peer = ends[1];
    struct buffer unsent = fake->script;
    guest_flush(fake->peer, &unsent);
    if (fake->hang_up)
        shutdown(fake->peer, SHUT_WR);
    return ends[0];
}

static int32_t connect_to_fake(struct guest *guest, uint32_t port, enum stream_use use, int *fd,
                               thaw_error *error)
{
    (void)use;
    struct fake_guest *fake = CONTAINER_OF(guest, struct fake_guest, base);
    struct sockaddr_un *address = port == GUEST_CONTROL_PORT ? &fake->control : &fake->requests;
    AUTO_CLOSE int stream = address->sun_family
                                ? socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)
                                : open_scripted(fake);
    if (stream < 0 ||
        (address->sun_family && connect(stream, (struct sockaddr *)address, sizeof *address) < 0))
        return fail_errno(error, "cannot reach the fake guest");
    *fd = take_fd(&stream);
    return THAW_OK;
}

static deadline_t answer_deadline(struct guest *guest, int64_t asked_ns)
{
    const struct fake_guest *fake = CONTAINER_OF(guest, struct fake_guest, base);
    return asked_ns + (fake->answer_ms ?: GUEST_ANSWER_TIMEOUT_MS) * NS_PER_MS;
}

static int32_t never_ends(struct guest *guest, thaw_error *error)
{
    (void)guest, (void)error;
    return THAW_OK;
}

const struct guest_operations fake_operations = {
    .connect = connect_to_fake, .check = never_ends, .answer_deadline = answer_deadline};
