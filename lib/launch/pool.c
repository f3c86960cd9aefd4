/* Sandboxes that were restored ahead of need. Each waits with its user code frozen. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>

#include "base/io.h"
#include "lib/host/close_on_fork.h"
#include "lib/launch/launch.h"

#define POOL_SIZE_MAX 10000
#define WARMING_TIMEOUT_MS 30000
#define RETRY_MS 1000
/* A full pool waits this long to refill, so that it does not slow the sandbox just taken. */
#define REFILL_DELAY_MS 2
/* No guest listens on VMADDR_PORT_ANY. */
#define UNUSED_PORT UINT32_MAX

struct thaw_pool {
    pid_t owner; /* the process that made it */
    thaw_store *store;
    struct snapshot *snapshot;
    struct settings settings;
    uint32_t size;
    int events; /* an epoll of `wake` and of the ready sandboxes' ends */
    int wake;
    pthread_t thread;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t changed;
    bool is_closing;
    thaw_error failure; /* of the last refill */
    uint32_t ready_count;
    thaw_sandbox *ready[];
};

/* One exchange makes the guest fault in the pages that its first request will need. */
static int32_t warm(thaw_sandbox *sandbox, thaw_error *error)
{
    if (!sandbox->guest.has_own_agent)
        return agent_ping(&sandbox->guest, deadline_after_ms(WARMING_TIMEOUT_MS), error);
    AUTO_CLOSE int32_t stream = -1;
    thaw_vsock_connect(sandbox, UNUSED_PORT, RETRY_MS, &stream, NULL);
    return thaw_sandbox_check(sandbox, error);
}

static int32_t add_member(thaw_pool *pool, thaw_sandbox *sandbox, thaw_error *error)
{
    /* Edge-triggered, so that the end of one that was taken wakes the thread once at most. */
    struct epoll_event ended = {.events = EPOLLIN | EPOLLET};
    int32_t status = warm(sandbox, error);
    if (status == THAW_OK &&
        epoll_ctl(pool->events, EPOLL_CTL_ADD, thaw_sandbox_fd(sandbox), &ended))
        status = fail_errno(error, "cannot watch a pool's sandbox");
    if (status != THAW_OK) {
        thaw_sandbox_destroy(sandbox);
        return status;
    }
    pthread_mutex_lock(&pool->lock);
    pool->ready[pool->ready_count++] = sandbox;
    pthread_mutex_unlock(&pool->lock);
    return THAW_OK;
}

static int32_t restore(thaw_pool *pool, thaw_sandbox **sandbox, thaw_error *error)
{
    return sandbox_restore(pool->store, pool->snapshot, &pool->settings,
                           deadline_after_ms(START_TIMEOUT_MS), sandbox, error);
}

static bool refill_one(thaw_pool *pool)
{
    thaw_sandbox *sandbox;
    thaw_error error = {0};
    int32_t status = restore(pool, &sandbox, &error);
    if (status == THAW_OK)
        status = add_member(pool, sandbox, &error);
    error.code = status;
    pthread_mutex_lock(&pool->lock);
    pool->failure = error;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    return status == THAW_OK;
}

static bool has_ended(const thaw_sandbox *sandbox)
{
    siginfo_t how;
    return helper_has_ended(&sandbox->monitor.helper, &how);
}

static void drop_dead(thaw_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    for (uint32_t i = pool->ready_count; i-- > 0;) {
        if (has_ended(pool->ready[i])) {
            thaw_sandbox_destroy(pool->ready[i]);
            pool->ready[i] = pool->ready[--pool->ready_count];
        }
    }
    pthread_mutex_unlock(&pool->lock);
}

static void *keep_full(void *argument)
{
    thaw_pool *pool = argument;
    for (int wait_ms = 0;;) {
        struct epoll_event event;
        if (epoll_wait(pool->events, &event, 1, wait_ms) == 1 && event.data.ptr != &pool->wake)
            drop_dead(pool);
        pthread_mutex_lock(&pool->lock);
        bool is_closing = pool->is_closing;
        uint32_t ready_count = pool->ready_count;
        pthread_mutex_unlock(&pool->lock);

        if (is_closing)
            return NULL;
        if (ready_count == pool->size)
            wait_ms = -1;
        else if (wait_ms < 0)
            wait_ms = REFILL_DELAY_MS;
        else
            wait_ms = refill_one(pool) ? 0 : RETRY_MS;
    }
}

static void free_pool(thaw_pool *pool)
{
    while (pool->ready_count > 0)
        thaw_sandbox_destroy(pool->ready[--pool->ready_count]);
    close_fd(&pool->events);
    close_fd(&pool->wake);
    snapshot_release(pool->snapshot);
    settings_clear(&pool->settings);
    thaw_store_close(pool->store);
    free(pool);
}

static int32_t start_pool(thaw_pool *pool, const thaw_sandbox_options *options, thaw_error *error)
{
    struct epoll_event woken = {.events = EPOLLIN | EPOLLET, .data.ptr = &pool->wake};
    if (epoll_ctl(pool->events, EPOLL_CTL_ADD, pool->wake, &woken) != 0)
        return fail_errno(error, "cannot make a pool");

    thaw_sandbox *first;
    AUTO_LAUNCH struct launch launch = {.store = pool->store, .options = options};
    TRY(launch_new(&launch, &first, error));
    if (!settings_apply_defaults(&first->settings, options) ||
        !settings_copy(&pool->settings, &first->settings, ON_OPEN)) {
        thaw_sandbox_destroy(first);
        return fail_no_memory(error);
    }
    pool->snapshot = snapshot_retain(first->origin);
    TRY(add_member(pool, first, error));
    return start_thread(&pool->thread, keep_full, pool, error);
}

int32_t thaw_pool_create(thaw_store *store, const thaw_sandbox_options *options, uint32_t count,
                         thaw_pool **pool, thaw_error *error)
{
    thaw_sandbox_options own;
    TRY(launch_read_options(&own, options, error));
    if (count == 0 || count > POOL_SIZE_MAX)
        return fail_invalid(error, "a pool holds 1 to %d sandboxes", POOL_SIZE_MAX);
    if (own.flags)
        return fail_invalid(error, "a pool restores, so it needs an image or a snapshot");
    if (own.network || own.audit || own.mounts)
        return fail_invalid(error, "give the network, the log and mounts when a sandbox is taken");

    thaw_pool *made = calloc(1, sizeof *made + count * sizeof made->ready[0]);
    if (!made)
        return fail_no_memory(error);
    made->owner = getpid();
    made->store = store_retain(store);
    made->size = count;
    made->events = epoll_create1(EPOLL_CLOEXEC);
    made->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    close_on_fork(made->events);
    close_on_fork(made->wake);
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->changed, NULL);
    int32_t status = start_pool(made, &own, error);
    if (status == THAW_OK)
        *pool = made;
    else
        free_pool(made);
    return status;
}

static thaw_sandbox *take_ready(thaw_pool *pool)
{
    for (;;) {
        pthread_mutex_lock(&pool->lock);
        thaw_sandbox *sandbox = pool->ready_count > 0 ? pool->ready[--pool->ready_count] : NULL;
        pthread_mutex_unlock(&pool->lock);
        if (!sandbox || !has_ended(sandbox))
            return sandbox;
        thaw_sandbox_destroy(sandbox);
    }
}

int32_t thaw_pool_take(thaw_pool *pool, const thaw_sandbox_options *options, thaw_sandbox **sandbox,
                       thaw_error *error)
{
    thaw_sandbox_options own;
    TRY(check_not_forked(pool->owner, error));
    TRY(launch_read_options(&own, options, error));
    thaw_sandbox *taken = take_ready(pool);
    int32_t status = taken ? THAW_OK : restore(pool, &taken, error);
    if (status == THAW_OK)
        status = launch_hand_over(taken, &own, AGENT_WAKE_CLONE,
                                  deadline_after_ms(START_TIMEOUT_MS), error);
    eventfd_write(pool->wake, 1);
    if (status != THAW_OK) {
        thaw_sandbox_destroy(taken);
        return status;
    }
    audit_call(taken->guest.audit, "take", NULL, NULL);
    *sandbox = taken;
    return THAW_OK;
}

uint32_t thaw_pool_ready(thaw_pool *pool)
{
    if (check_not_forked(pool->owner, NULL) != THAW_OK)
        return 0;
    pthread_mutex_lock(&pool->lock);
    uint32_t count = pool->ready_count;
    pthread_mutex_unlock(&pool->lock);
    return count;
}

int32_t thaw_pool_wait(thaw_pool *pool, int64_t timeout_ms, thaw_error *error)
{
    TRY(check_not_forked(pool->owner, error));
    struct timespec until = wall_time_of(deadline_after_ms(timeout_ms));
    int32_t status = THAW_OK;
    pthread_mutex_lock(&pool->lock);
    while (status == THAW_OK && pool->ready_count < pool->size) {
        if (pthread_cond_timedwait(&pool->changed, &pool->lock, &until) == ETIMEDOUT)
            status = fail(error, THAW_E_TIMEOUT, "the pool did not fill in time");
        else if ((status = pool->failure.code) != THAW_OK && error)
            *error = pool->failure;
    }
    pthread_mutex_unlock(&pool->lock);
    return status;
}

void thaw_pool_destroy(thaw_pool *pool)
{
    if (!pool || check_not_forked(pool->owner, NULL) != THAW_OK)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->is_closing = true;
    pthread_mutex_unlock(&pool->lock);
    eventfd_write(pool->wake, 1);
    pthread_join(pool->thread, NULL);
    free_pool(pool);
}
