#include "lib/guest/agent.h"

#include <sys/random.h>
#include <time.h>

#include "base/util.h"
#include "lib/guest/channel.h"

#define ENTROPY_SIZE 32
#define CELL_FRAMES_MAX 10000

int32_t agent_freeze(struct guest *guest, bool sync, deadline_t deadline, thaw_error *error)
{
    AUTO_BUFFER struct buffer request = {0};
    guest_begin(&request, GUEST_FREEZE);
    guest_put_number(&request, TAG_SYNC, sync);
    return channel_call(guest, &request, deadline, error);
}

int32_t agent_wake(struct guest *guest, enum agent_wake wake, thaw_error *error)
{
    uint8_t entropy[ENTROPY_SIZE];
    if (getentropy(entropy, sizeof entropy) < 0)
        return fail_errno(error, "cannot get random bytes for the guest");
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);

    AUTO_BUFFER struct buffer request = {0};
    guest_begin(&request, GUEST_WAKE);
    guest_put_number(&request, TAG_TIME_NS, (uint64_t)(now.tv_sec * NS_PER_SECOND + now.tv_nsec));
    guest_put_bytes(&request, TAG_ENTROPY, entropy, sizeof entropy);
    guest_put_number(&request, TAG_CLONE, wake == AGENT_WAKE_CLONE);
    AUTO_CHANNEL struct channel channel;
    return channel_open(&channel, guest, FOR_WAKE, &request,
                        deadline_after_ms(CHANNEL_DEFAULT_TIMEOUT_MS), error);
}

int32_t agent_ping(struct guest *guest, deadline_t deadline, thaw_error *error)
{
    AUTO_BUFFER struct buffer request = {0};
    guest_begin(&request, GUEST_PING);
    return channel_call(guest, &request, deadline, error);
}

int32_t agent_cpu_time(struct guest *guest, deadline_t deadline, uint64_t *cpu_us,
                       thaw_error *error)
{
    AUTO_BUFFER struct buffer request = {0};
    AUTO_CHANNEL struct channel channel;
    struct guest_frame answer, field;
    guest_begin(&request, GUEST_PING);
    TRY(channel_open(&channel, guest, FOR_STANDING, &request, deadline, error));
    TRY(channel_read(&channel, deadline, &answer, error));
    if (!guest_field(&answer, TAG_CPU_US, &field))
        return fail(error, THAW_E_UNSUPPORTED, "this guest-init does not tell its CPU time");
    *cpu_us = guest_number(&answer, TAG_CPU_US);
    return THAW_OK;
}

static uint64_t timeout_option(deadline_t deadline)
{
    return deadline == DEADLINE_NEVER ? 0 : (uint64_t)MAX(deadline_left_ms(deadline), 1);
}

int32_t agent_warm_command(struct guest *guest, const char *const *argv, deadline_t deadline,
                           thaw_error *error)
{
    thaw_exec_options options = {
        .size = sizeof options, .argv = argv, .timeout_ms = timeout_option(deadline)};
    thaw_run_result result = {.size = sizeof result};
    TRY(thaw_sandbox_run(guest_handle(guest), &options, NULL, 0, &result, error));
    thaw_free(result.out);
    thaw_free(result.err);
    if (result.end == THAW_END_TIMEOUT)
        return fail(error, THAW_E_TIMEOUT, "the guest did not run %s in time", argv[0]);
    return THAW_OK;
}

/* An image with no Python, or with one that cannot run the worker, simply has no interpreter. */
int32_t agent_warm_cell(struct guest *guest, const char *code, deadline_t deadline,
                        thaw_error *error)
{
    AUTO_BUFFER struct buffer request = {0};
    AUTO_CHANNEL struct channel channel = {0};
    guest_begin(&request, GUEST_EVAL);
    if (code)
        guest_put_text(&request, TAG_CODE, code);
    else
        guest_put_number(&request, TAG_PREPARE, true);
    TRY(channel_put_setting(&request, guest, NULL, NULL, NULL, error));
    TRY(channel_open(&channel, guest, FOR_CALL, &request, deadline, error));
    for (size_t count = 0; count < CELL_FRAMES_MAX; count++) {
        struct guest_frame frame;
        int32_t status = channel_read(&channel, deadline, &frame, error);
        if (channel.refusal.type || (status == THAW_OK && frame.type == GUEST_ENDED))
            return THAW_OK;
        TRY(status);
    }
    return channel_nonsense(error);
}

int32_t agent_warm_up(struct guest *guest, deadline_t deadline, thaw_error *error)
{
    static const char *const commands[][4] = {
        {"bash", "-c", ":"},
        {"sh", "-c", ":"},
        {"python3", "-c", "print()"},
        {"true"},
    };
    TRY(agent_warm_cell(guest, NULL, deadline, error));
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        TRY(agent_warm_command(guest, commands[i], deadline, error));
    return THAW_OK;
}
