#include "holder/watch.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

/* After a wake or a repair has failed, since its cause stays. */
#define RETRY_MS 1000

/* In the order in which they are seen to. A dead gateway's interface looks like traffic. */
enum event {
    SIGNAL,
    ENDED_STARTER,
    CHANGE,
    DEAD_MONITOR,
    DEAD_GATEWAY,
    TRAFFIC,
    ENDED_SHARE, /* last, as it has a descriptor for each mount */
    NO_EVENT
};

/* If the save fails, the mark stays, and tells the next user so. */
static noreturn void stop(struct held *held, const char *reason)
{
    int32_t status = held_stop(held, false, reason, DEADLINE_NEVER, NULL);
    _exit(status == THAW_OK ? EXIT_SUCCESS : EXIT_FAILURE);
}

static int32_t wake_for_traffic(struct held *held, thaw_error *error)
{
    TRY(held_acquire(held, deadline_after_ms(WAKE_TIMEOUT_MS), error));
    held_release(held);
    return THAW_OK;
}

static int32_t reattach_network(thaw_sandbox *sandbox, deadline_t deadline, thaw_error *error)
{
    TRY(sandbox_begin(sandbox, deadline, error));
    int32_t status = network_reattach(sandbox->network, sandbox->is_paused, deadline, error);
    sandbox_end(sandbox);
    return status;
}

/* The guest is unharmed, so it need not go back to its last save. */
static int32_t replace_gateway(struct held *held, thaw_error *error)
{
    thaw_sandbox *sandbox = held->sandbox;
    deadline_t deadline = deadline_after_ms(WAKE_TIMEOUT_MS);
    held_acquire_as_it_is(held);
    int32_t status = network_replace_gateway(sandbox->network, deadline, error);
    if (status == THAW_OK && !held->is_asleep)
        status = reattach_network(sandbox, deadline, error);
    if (status == THAW_OK)
        held_keep_news(held, "the gateway of '%s' died and was replaced, which cut its connections",
                       sandbox->name);
    held_release(held);
    return error_prefix(error, status, "the gateway of '%s' has died", sandbox->name);
}

static int32_t repair_mounts(struct held *held, thaw_error *error)
{
    thaw_sandbox *sandbox = held->sandbox;
    deadline_t deadline = deadline_after_ms(WAKE_TIMEOUT_MS);
    held_acquire_as_it_is(held);
    int32_t status = held->is_asleep ? THAW_OK : sandbox_repair_mounts(sandbox, deadline, error);
    held_release(held);
    /* The servers end with the monitor, whose death is the next event. */
    return status == THAW_E_STOPPED ? THAW_OK : status;
}

static int copy_fd(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

/* Descriptors that other threads may close are copied. */
static enum event await_event(struct held *held, int signals, deadline_t deadline)
{
    thaw_sandbox *sandbox = held->sandbox;
    held_acquire_as_it_is(held);
    AUTO_CLOSE int monitor = held->is_asleep ? -1 : copy_fd(thaw_sandbox_fd(sandbox));
    AUTO_CLOSE int gateway = network_copy_gateway_fd(sandbox->network);
    AUTO_CLOSE int traffic = held->is_asleep ? copy_fd(network_interface_fd(sandbox->network)) : -1;
    int servers[THAW_MOUNTS_MAX];
    size_t server_count = held->is_asleep ? 0 : shares_copy_server_fds(sandbox->shares, servers);
    held_release(held);

    struct pollfd watched[ENDED_SHARE + THAW_MOUNTS_MAX] = {
        [SIGNAL] = {signals, POLLIN, 0},       [CHANGE] = {held->changed, POLLIN, 0},
        [DEAD_MONITOR] = {monitor, POLLIN, 0}, [DEAD_GATEWAY] = {gateway, POLLIN, 0},
        [TRAFFIC] = {traffic, POLLIN, 0},      [ENDED_STARTER] = {held->starter, POLLIN, 0},
    };
    for (size_t i = 0; i < server_count; i++)
        watched[ENDED_SHARE + i] = (struct pollfd){servers[i], POLLIN, 0};
    int ready = poll(watched, ENDED_SHARE + server_count, deadline_left_ms(deadline));
    for (size_t i = 0; i < server_count; i++)
        close_fd(&servers[i]);
    enum event event = SIGNAL;
    while (event < ENDED_SHARE && !watched[event].revents)
        event++;
    return ready > 0 ? event : NO_EVENT;
}

static int32_t see_to(struct held *held, enum event event, thaw_error *error)
{
    switch (event) {
    case SIGNAL:
        stop(held, "was stopped by a signal to its holder");
    case ENDED_STARTER:
        stop(held, "was stopped, since the program that started it has ended");
    case CHANGE:
        eventfd_read(held->changed, &(eventfd_t){0});
        break;
    case DEAD_MONITOR:
        held_notice_death(held);
        break;
    case DEAD_GATEWAY:
        return replace_gateway(held, error);
    case TRAFFIC:
        return wake_for_traffic(held, error);
    case ENDED_SHARE:
        return repair_mounts(held, error);
    case NO_EVENT:
        break;
    }
    return THAW_OK;
}

static void save_at_interval(struct held *held)
{
    /* With its folder removed, nobody could reach it to stop it. */
    if (faccessat(held->sandbox->entry.directory, STATE_FILE, F_OK, 0) != 0 && errno == ENOENT)
        _exit(EXIT_FAILURE);
    held_acquire_as_it_is(held);
    held_save_if_changed(held);
    held_release(held);
}

noreturn void watch_until_stopped(struct held *held, int signals)
{
    deadline_t end_of_life =
        deadline_from_option(held->sandbox->settings.lifetime_ms, THAW_FOREVER);
    deadline_t next_save = deadline_from_option(held->save_interval_ms, THAW_FOREVER);
    for (;;) {
        thaw_error error;
        deadline_t next_look = held_sleep_if_idle(held);
        enum event event = await_event(held, signals, MIN(MIN(next_save, next_look), end_of_life));
        if (see_to(held, event, &error) != THAW_OK) {
            held_keep_news(held, "%s", error.message);
            poll(NULL, 0, RETRY_MS);
        }
        if (deadline_left_ms(end_of_life) == 0)
            stop(held, "reached the end of its lifetime");
        if (deadline_left_ms(next_save) == 0) {
            save_at_interval(held);
            next_save = deadline_from_option(held->save_interval_ms, THAW_FOREVER);
        }
    }
}
