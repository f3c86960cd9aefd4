/* What happens to sandboxes with no request. Each chore has a thread, so none waits for another. */
#include <poll.h>
#include <stdatomic.h>

#include "tools/server/fleet.h"

#define RETRY_MS 10000
#define CLOSING_POLL_MS 20
/* How long requests may go on after SIGTERM. */
#define CLOSING_GRACE_MS 3000
/* A guest that uses more than a tenth of a CPU is not idle. */
#define BUSY_CPU_NS_PER_MS 100000

enum chore {
    NO_CHORE,
    BURY,
    KILL,
    PAUSE,
    SUSPEND_IF_IDLE,
    SUSPEND_OR_LEAVE,
};

static double closing_deadline_ms;
static atomic_int unsaved;

static bool has_ended(const struct machine *machine)
{
    return poll(&(struct pollfd){thaw_sandbox_fd(machine->sandbox), POLLIN, 0}, 1, 0) > 0;
}

/* Under the fleet's lock. */
static enum chore choose_chore(const struct record *record)
{
    const struct profile *profile = &record->profile;
    const struct machine *machine = record->machine;
    if (!record->is_live || (machine && machine->is_being_killed))
        return NO_CHORE;
    if (machine && has_ended(machine))
        return BURY;
    if (fleet.is_closing)
        return machine && (machine->users == 1 || clock_now_ms() > closing_deadline_ms)
                   ? SUSPEND_OR_LEAVE
                   : NO_CHORE;
    int64_t overdue_ms = wall_ms() - profile->ends_ms;
    if (profile->is_paused)
        return profile->retention_seconds &&
                       overdue_ms / MS_PER_SECOND >= profile->retention_seconds
                   ? KILL
                   : NO_CHORE;
    if (overdue_ms >= 0)
        return profile->auto_pause ? PAUSE : KILL;
    bool is_unused = machine && machine->users == 1 && server.idle_ms &&
                     clock_now_ms() - record->used_at_ms > (double)server.idle_ms;
    return is_unused ? SUSPEND_IF_IDLE : NO_CHORE;
}

static void note_running(void *context, const thaw_process_info *info)
{
    *(bool *)context |= info->running;
}

static bool is_at_work(struct machine *machine)
{
    thaw_usage usage = {.size = sizeof usage};
    thaw_sandbox_usage(machine->sandbox, &usage, NULL);
    bool is_busy = (double)(usage.cpu_ns - machine->sampled_cpu_ns) >
                   (clock_now_ms() - machine->sampled_at_ms) * BUSY_CPU_NS_PER_MS;
    machine->sampled_cpu_ns = usage.cpu_ns;
    machine->sampled_at_ms = clock_now_ms();
    if (is_busy || machine->watchers)
        return true;
    return thaw_process_list(machine->sandbox, note_running, &is_busy, GUEST_TIMEOUT_MS, NULL) ||
           is_busy;
}

static int32_t suspend_if_idle(struct record *record, thaw_error *error)
{
    if (!is_at_work(record->machine))
        return record_suspend(record, false, error);
    pthread_mutex_lock(&fleet.lock);
    record->used_at_ms = clock_now_ms();
    pthread_mutex_unlock(&fleet.lock);
    return THAW_OK;
}

/* It has crashed, or the operator has stopped it. What was last saved is kept, paused. */
static int32_t bury(struct record *record, thaw_error *error)
{
    if (thaw_sandbox_check(record->machine->sandbox, error) != THAW_OK)
        server_notice("sandbox %s has ended: %s", record->id, error->message);
    record_log(record, "ended");
    holding_discard(record->id);
    record_detach(record);
    return record_suspend(record, true, error);
}

/* One that cannot be saved runs on, for the next server to join. */
static int32_t suspend_or_leave(struct record *record, thaw_error *error)
{
    int32_t status = record_suspend(record, false, error);
    unsaved += status != THAW_OK;
    record_detach(record);
    return status;
}

static int32_t carry_out(struct record *record, enum chore chore, thaw_error *error)
{
    switch (chore) {
    case BURY:
        return bury(record, error);
    case KILL:
        record_log(record, "expired");
        return record_kill(record, error);
    case PAUSE:
        return record_suspend(record, true, error);
    case SUSPEND_IF_IDLE:
        return suspend_if_idle(record, error);
    case SUSPEND_OR_LEAVE:
        return suspend_or_leave(record, error);
    default:
        return THAW_OK;
    }
}

static void *do_chore(void *argument)
{
    struct record *record = argument;
    thaw_error error;
    int32_t status = THAW_OK;
    if (record_lock(record, &error) == THAW_OK) {
        /* Whoever held its lock before may have changed what is due. */
        pthread_mutex_lock(&fleet.lock);
        enum chore chore = choose_chore(record);
        pthread_mutex_unlock(&fleet.lock);
        status = carry_out(record, chore, &error);
        record_unlock(record);
    }
    if (status != THAW_OK)
        server_notice("sandbox %s: %s", record->id, error.message);
    pthread_mutex_lock(&fleet.lock);
    record->has_chore = false;
    record->next_chore_ms = status == THAW_OK ? 0 : clock_now_ms() + RETRY_MS;
    pthread_mutex_unlock(&fleet.lock);
    record_release(record);
    return NULL;
}

void keeper_look_around(void)
{
    pthread_mutex_lock(&fleet.lock);
    for (struct record *record = fleet.records; record; record = record->next) {
        bool must_wait = !fleet.is_closing && clock_now_ms() < record->next_chore_ms;
        if (record->has_chore || must_wait || choose_chore(record) == NO_CHORE ||
            start_detached(do_chore, record, NULL) != THAW_OK)
            continue;
        record->has_chore = true;
        record->references++;
    }
    pthread_mutex_unlock(&fleet.lock);
}

static bool all_are_at_rest(void)
{
    bool at_rest = true;
    pthread_mutex_lock(&fleet.lock);
    for (struct record *record = fleet.records; record && at_rest; record = record->next) {
        /* One that is locked may be waking. */
        at_rest = !record->machine && !record->has_chore && !pthread_mutex_trylock(&record->lock);
        if (at_rest)
            record_unlock(record);
    }
    pthread_mutex_unlock(&fleet.lock);
    return at_rest;
}

int keeper_close(void)
{
    pthread_mutex_lock(&fleet.lock);
    fleet.is_closing = true;
    closing_deadline_ms = clock_now_ms() + CLOSING_GRACE_MS;
    pthread_mutex_unlock(&fleet.lock);
    while (!all_are_at_rest()) {
        keeper_look_around();
        poll(NULL, 0, CLOSING_POLL_MS);
    }
    return unsaved;
}
