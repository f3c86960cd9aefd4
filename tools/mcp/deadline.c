/* How long a call may take. */
#include <math.h>

#include "tools/mcp/protocol.h"
#include "tools/mcp/tool.h"

#define DEFAULT_TIMEOUT_MS (60 * MS_PER_SECOND)
#define DEFAULT_CEILING_MS (60 * 60 * MS_PER_SECOND)
#define LONGEST_TIMEOUT_MS 1e15

static double allowed_ms, deadline_ms;

static uint64_t usual_timeout_ms(struct invocation *cli)
{
    return cli->timeout_ms ?: DEFAULT_TIMEOUT_MS;
}

/* The operator's --timeout is both the default and the most that the model may ask for. */
uint64_t call_timeout_ms(struct invocation *cli, const json_t *arguments, bool in_background)
{
    double seconds = json_number_value(json_object_get(arguments, "timeout_seconds"));
    if (seconds == 0)
        return in_background ? cli->timeout_ms : usual_timeout_ms(cli);
    double ceiling = in_background ? LONGEST_TIMEOUT_MS : DEFAULT_CEILING_MS;
    if (cli->timeout_ms)
        ceiling = (double)cli->timeout_ms;
    return (uint64_t)fmin(ceil(seconds * MS_PER_SECOND), ceiling);
}

uint64_t allowed_wait_ms(struct invocation *cli, const json_t *seconds)
{
    return (uint64_t)fmin(json_number_value(seconds) * MS_PER_SECOND,
                          (double)(cli->timeout_ms ?: DEFAULT_CEILING_MS));
}

void start_deadline(struct invocation *cli)
{
    allowed_ms = (double)usual_timeout_ms(cli);
    deadline_ms = clock_now_ms() + allowed_ms;
}

uint64_t time_left_ms(void)
{
    return (uint64_t)fmax(ceil(deadline_ms - clock_now_ms()), 1);
}

int32_t check_deadline(thaw_error *error)
{
    if (mcp_cancelled())
        return fail(error, THAW_E_TIMEOUT, "the call was cancelled");
    if (clock_now_ms() >= deadline_ms)
        return fail(error, THAW_E_TIMEOUT, "timed out after %g s", allowed_ms / MS_PER_SECOND);
    return THAW_OK;
}

int32_t wait_for_guest(int fd, short events, thaw_error *error)
{
    TRY(check_deadline(error));
    mcp_wait(fd, events, (int64_t)time_left_ms());
    return THAW_OK;
}
