/* One conversation with guest-init. Everything that comes back is treated as hostile. */
#ifndef LIB_GUEST_CHANNEL_H
#define LIB_GUEST_CHANNEL_H

#include "base/clock.h"
#include "lib/guest/guest.h"
#include "wire/guest.h"

/* For a guest that does not take a long request, where the caller has given no timeout. */
#define CHANNEL_DEFAULT_TIMEOUT_MS 60000

struct channel {
    struct guest *guest; /* NULL unless it is open */
    int fd;
    struct buffer input;
    struct guest_frame refusal;
};

#define AUTO_CHANNEL __attribute__((cleanup(channel_close)))

/* Sends `request`, and waits only if it is too long for the socket. Always close the channel. */
int32_t channel_open(struct channel *channel, struct guest *guest, enum stream_use use,
                     const struct buffer *request, deadline_t deadline, thaw_error *error);
void channel_close(struct channel *channel);

/* Closes the channel, but for its socket. */
int channel_take_fd(struct channel *channel);

/* The frame is good until the next read. A GUEST_ERROR becomes this call's failure. */
int32_t channel_read(struct channel *channel, deadline_t deadline, struct guest_frame *frame,
                     thaw_error *error);

/* These two are for what guest-init answers by itself, so even DEADLINE_NEVER has an end. */
int32_t channel_read_answer(struct channel *channel, deadline_t deadline, struct guest_frame *frame,
                            thaw_error *error);
int32_t channel_expect_ok(struct channel *channel, deadline_t deadline, thaw_error *error);

/* Waits for the GUEST_OK that ends work on files, which may rightly take any time. */
int32_t channel_await_done(struct channel *channel, deadline_t deadline, thaw_error *error);

/* Does not wait. Lets a writer learn early that the guest has refused its data. */
int32_t channel_expect_silence(struct channel *channel, thaw_error *error);

/* A whole conversation whose answer is GUEST_OK. */
int32_t channel_call(struct guest *guest, const struct buffer *request, deadline_t deadline,
                     thaw_error *error);

int32_t channel_send(struct channel *channel, const struct buffer *frames, deadline_t deadline,
                     thaw_error *error);

/* Sends as many GUEST_DATA frames as fit, and waits only while none does. */
int32_t channel_write(struct channel *channel, const void *data, uint64_t length,
                      deadline_t deadline, uint64_t *written, thaw_error *error);
/* Sends a frame with no fields. */
int32_t channel_tell(struct channel *channel, enum guest_type type, deadline_t deadline,
                     thaw_error *error);

/* Always fails, with THAW_E_PROTOCOL. */
int32_t channel_nonsense(thaw_error *error);

/* Adds the user, directory and environment: the given ones, laid over the sandbox's. */
int32_t channel_put_setting(struct buffer *request, struct guest *guest, const char *user,
                            const char *workdir, const char *const *env, thaw_error *error);
int32_t channel_check_env(const char *const *env, thaw_error *error);

#endif
