#include "tools/common/output.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "tools/common/signals.h"

#define HOLD_LIMIT (64ULL << 20)

bool output_goes_on(struct output *output)
{
    for (int number; !insistent_signal() && (number = next_signal());) {
        if (output->on_signal)
            output->on_signal(output->context, number);
        else if (number != SIGWINCH)
            output->abandoned = number;
    }
    if (!output->abandoned)
        output->abandoned = insistent_signal();
    return !output->abandoned;
}

bool output_count(struct output *output, size_t length)
{
    uint64_t usual_limit = output->cli->json ? HOLD_LIMIT : UINT64_MAX;
    output->counted += length;
    if (output->counted >
        (output->cli->max_output_bytes ? output->cli->max_output_bytes : usual_limit)) {
        output->abandoned = SIGKILL;
        output->over_limit = true;
    }
    return !output->over_limit;
}

int32_t output_write(struct output *output, int fd, const void *data, size_t length,
                     thaw_error *error)
{
    if (!output_count(output, length))
        return THAW_OK;
    if (output->cli->json) {
        buffer_add(&output->gathered[fd == STDERR_FILENO], data, length);
        return THAW_OK;
    }
    for (size_t done = 0; done < length && output_goes_on(output);) {
        ssize_t written = write(fd, (const char *)data + done, length - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            poll_or_signal(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno == EPIPE)
            output->abandoned = SIGPIPE;
        else if (errno != EINTR)
            return fail_system(error, "cannot write to %s",
                               fd == STDERR_FILENO ? "stderr" : "stdout");
    }
    return THAW_OK;
}

void output_record(struct output *output)
{
    json_set_bytes(output->cli->result, "stdout", &output->gathered[0]);
    json_set_bytes(output->cli->result, "stderr", &output->gathered[1]);
    buffer_free(&output->gathered[0]);
    buffer_free(&output->gathered[1]);
}
