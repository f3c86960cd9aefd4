/* The guest's output on its way to our own stdout and stderr, or with --json into the result. */
#ifndef TOOLS_COMMON_OUTPUT_H
#define TOOLS_COMMON_OUTPUT_H

#include "tools/common/command.h"
#include "tools/common/text.h"

struct output {
    struct invocation *cli; /* not needed by output_goes_on */
    void (*on_signal)(void *context, int number);
    void *context;
    /* The signal to blame once the guest is not to be waited for: SIGPIPE if nobody reads. */
    int abandoned;
    bool over_limit; /* abandoned, for --max-output or for more than --json can hold */
    uint64_t counted;
    struct buffer gathered[2];
};

/* Passes on the signals that have come. Returns false once the guest is abandoned. */
bool output_goes_on(struct output *output);

/* Counts `length` more bytes of output. Returns false if that is too much. */
bool output_count(struct output *output, size_t length);

/* Writes to `fd`, 1 or 2, and attends to signals while that blocks. */
int32_t output_write(struct output *output, int fd, const void *data, size_t length,
                     thaw_error *error);

/* Moves what was gathered into cli->result. */
void output_record(struct output *output);

#endif
