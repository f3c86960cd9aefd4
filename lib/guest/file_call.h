/* The start that all requests about a guest's files share. */
#ifndef LIB_GUEST_FILE_CALL_H
#define LIB_GUEST_FILE_CALL_H

#include "lib/guest/channel.h"

struct file_call {
    enum guest_type type;
    const char *name; /* for the behaviour log */
    const char *path;
    const char *target; /* of a move */
    const char *source; /* of a copy into the guest */
    thaw_file_options options;
    struct channel channel;
};

/* Fills in the call's options and opens its channel, which the caller closes in any case. */
int32_t file_call_start(struct file_call *call, struct guest *guest,
                        const thaw_file_options *options, thaw_error *error);

/* The same, and waits for GUEST_OK. */
int32_t file_call_complete(struct file_call *call, struct guest *guest,
                           const thaw_file_options *options, thaw_error *error);

/* For one wait for the guest that starts now. */
deadline_t file_call_deadline(const struct file_call *call);

static inline void file_call_close(struct file_call *call)
{
    channel_close(&call->channel);
}

#define AUTO_FILE_CALL __attribute__((cleanup(file_call_close)))

#endif
