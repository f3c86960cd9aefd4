/* The records, and the changes between awake, suspended, paused and gone. */
#include "tools/server/fleet.h"

struct fleet fleet = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int32_t fail_missing(const char *id, thaw_error *error)
{
    /* The SDKs look for these words. */
    return fail(error, SERVER_E_NO_SANDBOX, "the sandbox %s was not found", id);
}

int32_t fleet_check_open(thaw_error *error)
{
    pthread_mutex_lock(&fleet.lock);
    bool is_closing = fleet.is_closing;
    pthread_mutex_unlock(&fleet.lock);
    return is_closing ? fail(error, SERVER_E_CLOSING, "the server is shutting down") : THAW_OK;
}

void fleet_visit(void (*visit)(void *context, const struct record *record), void *context)
{
    pthread_mutex_lock(&fleet.lock);
    for (const struct record *record = fleet.records; record; record = record->next) {
        if (record->is_live)
            visit(context, record);
    }
    pthread_mutex_unlock(&fleet.lock);
}

void record_log(const struct record *record, const char *state)
{
    log_event("sandbox", json_pack("{s:s, s:s}", "sandbox", record->id, "state", state));
}

void record_set_id(struct record *record, const char *id)
{
    pthread_mutex_lock(&fleet.lock);
    snprintf(record->id, sizeof record->id, "%s", id);
    pthread_mutex_unlock(&fleet.lock);
}

int32_t record_add(const char *id, const struct profile *profile, struct record **record,
                   thaw_error *error)
{
    struct record *made = allocate(sizeof *made);
    char new_id[ID_LENGTH + 1];
    make_id(new_id);
    record_set_id(made, id ?: new_id);
    made->is_live = id != NULL;
    made->profile = *profile;
    made->references = 2; /* the list's and the caller's */
    profile_retain(profile);
    pthread_mutex_init(&made->lock, NULL);
    pthread_mutex_lock(&made->lock);

    pthread_mutex_lock(&fleet.lock);
    /* A limit that was lowered costs no stored sandbox its life. */
    bool fits = id || fleet.count < server.max_sandboxes;
    made->next = fleet.records;
    fleet.records = made;
    fleet.count++;
    pthread_mutex_unlock(&fleet.lock);

    int32_t status = fits ? fleet_check_open(error)
                          : fail(error, SERVER_E_FULL,
                                 "the server has its %d sandboxes, paused ones included "
                                 "(--max-sandboxes)",
                                 server.max_sandboxes);
    if (status == THAW_OK) {
        *record = made;
        return THAW_OK;
    }
    record_kill(made, error);
    record_unlock(made);
    record_release(made);
    return status;
}

int32_t record_find(const char *id, struct record **record, thaw_error *error)
{
    pthread_mutex_lock(&fleet.lock);
    struct record *found = fleet.records;
    while (found && (!found->is_live || strcmp(found->id, id) != 0))
        found = found->next;
    if (found)
        found->references++;
    pthread_mutex_unlock(&fleet.lock);
    *record = found;
    return found ? THAW_OK : fail_missing(id, error);
}

void record_release(struct record *record)
{
    if (!record)
        return;
    pthread_mutex_lock(&fleet.lock);
    bool is_last = --record->references == 0;
    pthread_mutex_unlock(&fleet.lock);
    if (is_last) {
        profile_release(&record->profile);
        json_decref(record->samples);
        free(record);
    }
}

int32_t record_lock(struct record *record, thaw_error *error)
{
    pthread_mutex_lock(&record->lock);
    if (record->is_live)
        return THAW_OK;
    record_unlock(record);
    return fail_missing(record->id, error);
}

void record_unlock(struct record *record)
{
    pthread_mutex_unlock(&record->lock);
}

static struct machine *hold_machine(struct record *record)
{
    pthread_mutex_lock(&fleet.lock);
    struct machine *machine = record->machine;
    if (machine)
        machine->users++;
    pthread_mutex_unlock(&fleet.lock);
    return machine;
}

void watcher_drop(struct watcher **place)
{
    struct watcher *watcher = *place;
    *place = watcher->next;
    thaw_watch_close(watcher->watch);
    free(watcher->entry_folder);
    free(watcher);
}

void record_share(struct record *record, struct machine *machine)
{
    pthread_mutex_lock(&fleet.lock);
    record->references++;
    machine->users++;
    pthread_mutex_unlock(&fleet.lock);
}

void record_leave(struct record *record, struct machine *machine)
{
    pthread_mutex_lock(&fleet.lock);
    bool is_last = --machine->users == 0;
    record->used_at_ms = clock_now_ms();
    pthread_mutex_unlock(&fleet.lock);
    if (is_last) {
        while (machine->watchers)
            watcher_drop(&machine->watchers);
        thaw_sandbox_destroy(machine->sandbox);
        free(machine);
    }
}

void record_interrupt(struct record *record)
{
    struct machine *machine = hold_machine(record);
    if (!machine)
        return;
    pthread_mutex_lock(&fleet.lock);
    machine->is_being_killed = true;
    machine->is_let_go = true;
    pthread_mutex_unlock(&fleet.lock);
    holding_discard(record->id);
    record_leave(record, machine);
}

static void attach(struct record *record, thaw_sandbox *sandbox)
{
    struct machine *machine = allocate(sizeof *machine);
    machine->sandbox = sandbox;
    machine->users = 1;
    machine->sampled_at_ms = clock_now_ms();
    pthread_mutex_init(&machine->lock, NULL);
    pthread_mutex_lock(&fleet.lock);
    record->machine = machine;
    record->is_live = true;
    record->used_at_ms = clock_now_ms();
    pthread_mutex_unlock(&fleet.lock);
}

void record_detach(struct record *record)
{
    struct machine *machine = record->machine;
    if (!machine)
        return;
    pthread_mutex_lock(&fleet.lock);
    record->machine = NULL;
    pthread_mutex_unlock(&fleet.lock);
    thaw_sandbox_kill(machine->sandbox);
    record_leave(record, machine);
}

/*
 * If the server and the holder of a sandbox both die, only an older state is left. That comes back
 * paused, so that no client takes it for the present one, and no timeout removes it.
 */
static int32_t store_as(const struct record *record, struct profile profile, bool is_awake,
                        thaw_error *error)
{
    profile.is_awake = is_awake;
    profile.is_paused |= is_awake;
    return profile_store(record->id, &profile, error);
}

static void replace_profile(struct record *record, const struct profile *profile)
{
    struct profile old = record->profile;
    profile_retain(profile);
    pthread_mutex_lock(&fleet.lock);
    record->profile = *profile;
    pthread_mutex_unlock(&fleet.lock);
    profile_release(&old);
}

int32_t record_update(struct record *record, const struct profile *profile, thaw_error *error)
{
    TRY(store_as(record, *profile, record->machine != NULL, error));
    replace_profile(record, profile);
    return THAW_OK;
}

int32_t record_begin(struct record *record, const struct profile *profile, thaw_sandbox *sandbox,
                     thaw_error *error)
{
    TRY(store_as(record, *profile, true, error));
    draft_finish(record->id);
    replace_profile(record, profile);
    attach(record, sandbox);
    record_log(record, "created");
    return THAW_OK;
}

int32_t record_add_stored(const char *id, const struct profile *profile, thaw_error *error)
{
    struct record *record;
    thaw_sandbox *sandbox;
    TRY(record_add(id, profile, &record, error));
    if (profile->is_awake && thaw_sandbox_join(server.store, stored_name(record->id).text,
                                               GUEST_TIMEOUT_MS, &sandbox, NULL) == THAW_OK) {
        record->profile.is_paused = false;
        attach(record, sandbox);
        record_log(record, "rejoined");
    }
    record_unlock(record);
    record_release(record);
    return THAW_OK;
}

static int32_t wake(struct record *record, const struct profile *profile, thaw_error *error)
{
    thaw_sandbox *sandbox;
    TRY(fleet_check_open(error));
    TRY(store_as(record, *profile, true, error));
    int32_t status = holding_start(record->id, profile->network, &sandbox, error);
    if (status != THAW_OK) {
        store_as(record, record->profile, false, NULL);
        return status;
    }
    record_log(record, record->profile.is_paused ? "resumed" : "woken");
    replace_profile(record, profile);
    attach(record, sandbox);
    fleet.counters[COUNT_WOKEN]++;
    return THAW_OK;
}

int32_t record_resume(struct record *record, json_int_t timeout_seconds, thaw_error *error)
{
    struct profile profile = record->profile;
    profile_set_timeout(&profile, timeout_seconds);
    profile.is_paused = false;
    if (record->profile.is_paused)
        return wake(record, &profile, error);
    /* Connecting never shortens the life of a running sandbox. */
    return profile.ends_ms > record->profile.ends_ms ? record_update(record, &profile, error)
                                                     : THAW_OK;
}

int32_t record_check_running(const struct record *record, thaw_error *error)
{
    if (record->profile.is_paused && !record->profile.auto_resume)
        return fail(error, SERVER_E_NO_SANDBOX,
                    "a running sandbox %s was not found: it is paused, and connect resumes it",
                    record->id);
    return THAW_OK;
}

int32_t record_enter(struct record *record, struct machine **machine, thaw_error *error)
{
    struct profile profile = record->profile;
    TRY(fleet_check_open(error));
    TRY(record_check_running(record, error));
    if (profile.is_paused)
        TRY(record_resume(record, MAX(profile.timeout_seconds, DEFAULT_TIMEOUT_SECONDS), error));
    else if (!record->machine)
        TRY(wake(record, &profile, error));
    *machine = hold_machine(record);
    return THAW_OK;
}

int32_t record_suspend(struct record *record, bool as_paused, thaw_error *error)
{
    if (record->machine) {
        record->machine->is_let_go = true;
        int32_t status =
            thaw_store_stop(server.store, stored_name(record->id).text, 0, SAVE_TIMEOUT_MS, error);
        record->machine->is_let_go = status == THAW_OK;
        fleet.counters[status == THAW_OK ? COUNT_SUSPENDED : COUNT_FAILED_SAVES]++;
        TRY(status);
        record_detach(record);
    }
    struct profile profile = record->profile;
    profile.is_paused = as_paused;
    if (as_paused)
        profile.ends_ms = wall_ms();
    record_log(record, as_paused ? "paused" : "suspended");
    return record_update(record, &profile, error);
}

int32_t record_kill(struct record *record, thaw_error *error)
{
    if (record->machine)
        record->machine->is_let_go = true;
    record_detach(record);
    /* A draft that cannot be removed now is left to the next start. */
    int32_t status = holding_remove(record->id, record->is_live ? error : NULL);
    if (record->is_live) {
        TRY(status);
        record_log(record, "killed");
    }
    pthread_mutex_lock(&fleet.lock);
    struct record **place = &fleet.records;
    while (*place != record)
        place = &(*place)->next;
    *place = record->next;
    fleet.count--;
    record->is_live = false;
    record->references--;
    pthread_mutex_unlock(&fleet.lock);
    return THAW_OK;
}
