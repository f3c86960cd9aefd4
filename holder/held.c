/* Saves a held sandbox, puts it to sleep, wakes it, and stops it. */
#include "holder/held.h"

#include <sys/eventfd.h>

#define ANSWER_TIMEOUT_MS 10000
/* A client that has borrowed the files for longer does not hold up a stop. */
#define LOAN_TIMEOUT_MS 10000
/* The freeze and the wake around a save cost each process a little of this. */
#define UNCHANGED_CPU_US 2000
#define NS_PER_US 1000

static int32_t fail_busy(const struct held *held, thaw_error *error)
{
    return fail(error, THAW_E_TIMEOUT, "the sandbox '%s' is busy with another call",
                held->sandbox->name);
}

static bool lock_alone(struct held *held, deadline_t deadline)
{
    struct timespec until = wall_time_of(deadline);
    return pthread_rwlock_timedwrlock(&held->in_use, &until) == 0;
}

static void unlock_changed(struct held *held)
{
    pthread_rwlock_unlock(&held->in_use);
    eventfd_write(held->changed, 1);
}

void held_acquire_as_it_is(struct held *held)
{
    pthread_rwlock_rdlock(&held->in_use);
}

void held_release(struct held *held)
{
    pthread_rwlock_unlock(&held->in_use);
}

/* ---- Saves ---- */

static uint64_t cpu_time_us(struct held *held)
{
    uint64_t cpu_us;
    thaw_usage usage = {.size = sizeof usage};
    deadline_t deadline = deadline_after_ms(ANSWER_TIMEOUT_MS);
    if (held->sandbox->is_paused)
        return held->saved_cpu_us;
    if (agent_cpu_time(&held->sandbox->guest, deadline, &cpu_us, NULL) == THAW_OK)
        return cpu_us;
    /* This has the guest's idle kernel in it too, which errs on the side of saving. */
    thaw_sandbox_usage(held->sandbox, &usage, NULL);
    return usage.cpu_ns / NS_PER_US;
}

/* It is now while a client's stream is open. */
static int64_t last_use_ns(struct held *held)
{
    struct monitor *monitor = &held->sandbox->monitor;
    monitor_call(monitor, REQUEST_REPORT, deadline_after_ms(ANSWER_TIMEOUT_MS), NULL);
    int64_t used_ns = MAX(monitor_facts(monitor).used_ns, held->used_ns);
    return MIN(used_ns, clock_now_ns());
}

void held_mark_saved(struct held *held)
{
    held->saved_ns = clock_now_ns();
    held->saved_cpu_us = cpu_time_us(held);
}

int32_t held_save_locked(struct held *held, const char *name, deadline_t deadline,
                         thaw_error *error)
{
    int64_t began_ns = clock_now_ns();
    if (held->is_asleep)
        return THAW_OK;
    TRY(thaw_sandbox_save(held->sandbox, name, deadline_left_ms(deadline), error));
    held->saved_ns = began_ns;
    held->saved_cpu_us = cpu_time_us(held);
    return THAW_OK;
}

int32_t held_lock_files(struct held *held, deadline_t deadline, thaw_error *error)
{
    return lock_mutex(&held->files, deadline) ? THAW_OK : fail_busy(held, error);
}

int32_t held_save(struct held *held, const char *name, deadline_t deadline, thaw_error *error)
{
    TRY(held_lock_files(held, deadline, error));
    int32_t status = held_save_locked(held, name, deadline, error);
    pthread_mutex_unlock(&held->files);
    return status;
}

static void report_failed_save(struct held *held, const thaw_error *cause)
{
    char saved_at[SAVED_AT_SIZE];
    held_keep_news(held, "a save of '%s' has failed, which left the one from %s: %.*s",
                   held->sandbox->name, entry_saved_at(&held->sandbox->entry, saved_at),
                   (int)strcspn(cause->message, "\n"), cause->message);
}

void held_save_if_changed(struct held *held)
{
    thaw_error cause;
    if (held->is_asleep || pthread_mutex_trylock(&held->files) != 0)
        return;
    bool has_changed = last_use_ns(held) > held->saved_ns ||
                       cpu_time_us(held) - held->saved_cpu_us > UNCHANGED_CPU_US;
    if (has_changed && held_save_locked(held, NULL, DEADLINE_NEVER, &cause) != THAW_OK)
        report_failed_save(held, &cause);
    pthread_mutex_unlock(&held->files);
}

/* ---- Sleep ---- */

static deadline_t end_of_idling(struct held *held)
{
    thaw_sandbox *sandbox = held->sandbox;
    bool must_stay = held->listeners > 0 || sandbox->is_paused;
    int64_t since_ns = must_stay ? clock_now_ns() : last_use_ns(held);
    uint64_t idle_ms = MIN(sandbox->settings.idle_ms, (uint64_t)INT32_MAX);
    return since_ns + (int64_t)idle_ms * NS_PER_MS;
}

/* With the sandbox locked for writing. */
static void fall_asleep(struct held *held)
{
    thaw_error cause;
    if (pthread_mutex_trylock(&held->files) != 0)
        return;
    held->is_asleep = sandbox_put_to_sleep(held->sandbox, DEADLINE_NEVER, &cause) == THAW_OK;
    if (!held->is_asleep)
        report_failed_save(held, &cause);
    pthread_mutex_unlock(&held->files);
}

deadline_t held_sleep_if_idle(struct held *held)
{
    uint64_t idle_ms = held->sandbox->settings.idle_ms;
    if (idle_ms == 0)
        return DEADLINE_NEVER;
    held_acquire_as_it_is(held);
    deadline_t deadline = held->is_asleep ? DEADLINE_NEVER : end_of_idling(held);
    held_release(held);
    if (deadline_left_ms(deadline) != 0)
        return deadline;
    if (pthread_rwlock_trywrlock(&held->in_use) == 0) {
        if (!held->is_asleep && deadline_left_ms(end_of_idling(held)) == 0)
            fall_asleep(held);
        unlock_changed(held);
    }
    return deadline_from_option(idle_ms, THAW_FOREVER);
}

/* With the sandbox locked for writing. */
static void notice_death(struct held *held)
{
    thaw_error cause;
    char saved_at[SAVED_AT_SIZE];
    if (held->is_asleep || thaw_sandbox_check(held->sandbox, &cause) == THAW_OK)
        return;
    held->is_asleep = held->has_lost_state = true;
    sessions_end(held, false, &cause);
    held_keep_news(held, "'%s' is back as it was at %s, since %.*s", held->sandbox->name,
                   entry_saved_at(&held->sandbox->entry, saved_at),
                   (int)strcspn(cause.message, ";\n"), cause.message);
}

void held_notice_death(struct held *held)
{
    pthread_rwlock_wrlock(&held->in_use);
    notice_death(held);
    unlock_changed(held);
}

static int32_t wake(struct held *held, deadline_t deadline, thaw_error *error)
{
    notice_death(held);
    if (!held->is_asleep)
        return THAW_OK;
    int32_t status = sandbox_revive(held->sandbox, held->has_lost_state, deadline, error);
    /* The gateway may have spoken to the guest that failed to come up. */
    held->is_asleep = held->has_lost_state = status != THAW_OK;
    held->used_ns = clock_now_ns();
    return error_prefix(error, status, "cannot wake '%s'", held->sandbox->name);
}

int32_t held_acquire(struct held *held, deadline_t deadline, thaw_error *error)
{
    for (bool has_woken = false;; has_woken = true) {
        held_acquire_as_it_is(held);
        held->used_ns = clock_now_ns();
        /* One that dies again at once is for its user to hear of. */
        if (!held->is_asleep && (has_woken || thaw_sandbox_check(held->sandbox, NULL) == THAW_OK))
            return THAW_OK;
        held_release(held);
        if (!lock_alone(held, deadline))
            return fail_busy(held, error);
        int32_t status = wake(held, deadline, error);
        unlock_changed(held);
        TRY(status);
    }
}

/* ---- The end ---- */

static int32_t save_for_good(struct held *held, deadline_t deadline, thaw_error *error)
{
    notice_death(held);
    if (held->is_asleep)
        return THAW_OK;
    bool has_files = lock_mutex(&held->files, MIN(deadline, deadline_after_ms(LOAN_TIMEOUT_MS)));
    int32_t status = sandbox_put_to_sleep(held->sandbox, deadline, error);
    if (has_files)
        pthread_mutex_unlock(&held->files);
    return error_prefix(error, status, "cannot save '%s', so it goes on running",
                        held->sandbox->name);
}

int32_t held_stop(struct held *held, bool discards, const char *reason, deadline_t deadline,
                  thaw_error *error)
{
    thaw_sandbox *sandbox = held->sandbox;
    thaw_error end;
    error_set(&end, THAW_E_STOPPED, "the sandbox '%s' %s", sandbox->name, reason);
    if (discards) {
        /* Whatever waits for a stuck guest lets go of it then. */
        held_acquire_as_it_is(held);
        sessions_end(held, false, &end);
        monitor_kill(&sandbox->monitor);
        held_release(held);
    }
    if (!lock_alone(held, deadline))
        return fail_busy(held, error);
    int32_t status = discards ? THAW_OK : save_for_good(held, deadline, error);
    if (status != THAW_OK) {
        unlock_changed(held);
        return status;
    }
    if (discards)
        free(held_take_news(held));
    /* Before the lock goes, as the next holder makes files of the same names. */
    unlinkat(sandbox->entry.directory, HOLDER_MARK_FILE, 0);
    unlinkat(sandbox->entry.directory, HOLDER_SOCKET_FILE, 0);
    sessions_end(held, true, &end);
    thaw_sandbox_kill(sandbox);
    return THAW_OK;
}
