/* The server's sandboxes, awake or suspended. */
#ifndef TOOLS_SERVER_FLEET_H
#define TOOLS_SERVER_FLEET_H

#include <stdatomic.h>

#include "tools/server/server.h"

#define DEFAULT_TIMEOUT_SECONDS 300
#define MEMORY_MIN_MB 64
#define SECONDS_MAX UINT32_MAX
#define E2B_USER "user"
#define E2B_HOME "/home/user"

/* What outlasts the server. Its JSON values never change: they are replaced. */
struct profile {
    json_t *template;
    json_t *metadata;
    json_t *network;  /* as the API has it; the values of its headers are never stored */
    json_t *contexts; /* the interpreters' directories by their ids, but for the default one */
    json_t *origin;   /* digests of the idempotency key and of its request, or null */
    json_t *defaults; /* the "user" and "workdir" that a built template has set; may be NULL */
    json_int_t cpus;
    json_int_t memory_bytes;
    json_int_t disk_bytes;
    json_int_t started_ms;
    json_int_t ends_ms; /* while it is paused: when it was paused */
    json_int_t timeout_seconds;
    json_int_t retention_seconds; /* 0 for ever */
    int has_e2b_user;
    int auto_pause;
    int auto_resume;
    int is_paused; /* as the client sees it: one suspended for idleness is not */
    int is_awake;  /* only as stored: it had a holder, so it is paused only if that has gone */
};

struct watcher {
    char id[ID_LENGTH + 1];
    thaw_watch *watch;
    char *entry_folder; /* set if its events carry entries */
    struct watcher *next;
};

/* A sandbox from one wake to the next suspension. Requests may hold on to it for longer. */
struct machine {
    thaw_sandbox *sandbox; /* joined */
    unsigned users;        /* under the fleet's lock; the record is one */
    bool is_being_killed;  /* likewise */
    atomic_bool is_let_go; /* the server itself has stopped it, or is doing so */
    pthread_mutex_t lock;  /* over the two lists */
    struct shared_command *commands;
    struct watcher *watchers;
    uint64_t sampled_cpu_ns;
    double sampled_at_ms;
};

struct record {
    char id[ID_LENGTH + 1];
    /* Held through each change, however slow. Take it before the fleet's lock. */
    pthread_mutex_t lock;
    json_t *samples; /* of its metrics, oldest first; under `lock` */

    /* Written under both `lock` and the fleet's lock, so either will do for reading. */
    struct profile profile;
    struct machine *machine; /* NULL while it is suspended */
    bool is_live;            /* made, and not killed */

    /* Under the fleet's lock. */
    unsigned references;
    double used_at_ms;
    double next_chore_ms;
    bool has_chore;
    struct record *next;
};

enum counter {
    COUNT_CREATED,
    COUNT_POOL_HITS,
    COUNT_SUSPENDED,
    COUNT_WOKEN,
    COUNT_FAILED_SAVES,
    COUNTERS
};

#define STATUS_LIMIT 600

struct fleet {
    atomic_ullong counters[COUNTERS];
    atomic_ullong responses[STATUS_LIMIT]; /* by their HTTP status */

    pthread_mutex_t lock; /* never held across a wait */
    struct record *records;
    int count;
    bool is_closing;
};

extern struct fleet fleet;

/* ---- fleet.c ---- */

/* Fails once the server is shutting down. */
int32_t fleet_check_open(thaw_error *error);

/* Calls `visit` for each live record, under the fleet's lock. */
void fleet_visit(void (*visit)(void *context, const struct record *record), void *context);

/* Adds a record that is not live yet, with its lock held. `id` is NULL but for a stored one. */
int32_t record_add(const char *id, const struct profile *profile, struct record **record,
                   thaw_error *error);
typedef int32_t record_adder(const char *id, const struct profile *profile, thaw_error *error);
record_adder record_add_stored;
int32_t record_find(const char *id, struct record **record, thaw_error *error);
void record_release(struct record *record);

/* Fails, without the lock, if the sandbox has been killed meanwhile. */
int32_t record_lock(struct record *record, thaw_error *error);
void record_unlock(struct record *record);

/* Ends the guest at once, even if whoever holds its lock is waiting for it. */
void record_interrupt(struct record *record);

/* Takes the first watcher off a list, and frees it. */
void watcher_drop(struct watcher **place);

/* For a thread that outlasts its request: holds both once more. */
void record_share(struct record *record, struct machine *machine);

/* Lets go of what record_enter gave. */
void record_leave(struct record *record, struct machine *machine);

/* The rest need its lock. */

/* Gives a record that is not live yet the id of a sandbox that was made ahead. */
void record_set_id(struct record *record, const char *id);

/* Stores the profile, makes `sandbox` the record's machine, and the record live. */
int32_t record_begin(struct record *record, const struct profile *profile, thaw_sandbox *sandbox,
                     thaw_error *error);
void record_detach(struct record *record);

/* Replaces the profile, on disk first. */
int32_t record_update(struct record *record, const struct profile *profile, thaw_error *error);

/* Fails for a paused sandbox, unless it resumes by itself. */
int32_t record_check_running(const struct record *record, thaw_error *error);

/* Wakes the sandbox if need be. The machine stays awake until record_leave, or a pause. */
int32_t record_enter(struct record *record, struct machine **machine, thaw_error *error);
int32_t record_resume(struct record *record, json_int_t timeout_seconds, thaw_error *error);
int32_t record_suspend(struct record *record, bool as_paused, thaw_error *error);
int32_t record_kill(struct record *record, thaw_error *error);
void record_log(const struct record *record, const char *state);

/* ---- holding.c: each sandbox is a named one of the store, and while awake a started one ---- */

/* Starts it, or finds it started, and joins it. `network` may be NULL. */
int32_t holding_start(const char *id, const json_t *network, thaw_sandbox **sandbox,
                      thaw_error *error);
/* Stops it, if it is started, and saves nothing. */
void holding_discard(const char *id);

int32_t holding_remove(const char *id, thaw_error *error);

/* A draft is a sandbox that no client has yet, so the next start removes it after a crash. */
int32_t draft_create(const char *id, const thaw_sandbox_options *options, thaw_error *error);
int32_t draft_fork(const char *id, const char *original, thaw_error *error);
void draft_finish(const char *id);
void drafts_sweep(void);

/* ---- profile.c ---- */

#define AUTO_PROFILE __attribute__((cleanup(profile_release)))

void profile_retain(const struct profile *profile);
void profile_release(const struct profile *profile);
void profile_set_timeout(struct profile *profile, json_int_t seconds);
int32_t profile_store(const char *id, const struct profile *profile, thaw_error *error);
void profile_remove(const char *id);
bool profile_exists(const char *id);

/* Of commands and file calls. NULL for the image's own. */
const char *profile_user(const struct profile *profile);
const char *profile_workdir(const struct profile *profile);

/* Brings back every suspended sandbox. */
int32_t profiles_load(record_adder *add, thaw_error *error);

/* ---- keeper.c ---- */

/* Starts the work that is due: timeouts, idleness, and guests that have ended. */
void keeper_look_around(void);

/* Suspends every sandbox that is awake, and returns how many could not be saved. */
int keeper_close(void);

/* ---- templates.c ---- */

/* Whether it is one of the names that the SDKs use when given none. */
bool template_is_default(const char *template);

/* Finds the stored name for a template, and fills the parts of `profile` that it decides. */
int32_t template_find(const char *template, char name[THAW_NAME_MAX + 1], struct profile *profile,
                      thaw_error *error);

/* The stored name of "NAME", "NAME:TAG" or "TEAM/NAME:TAG". Fails if there can be none. */
int32_t template_stored_name(const char *template, struct stored_name *name, thaw_error *error);
int32_t template_stat(const char *name, thaw_entry *entry, thaw_error *error);

#define DEFAULT_IMAGE "python"
#define NOTE_LABEL "e2b"
#define NOTE_VERSION 1

/* What the server noted in one of its snapshots. NULL for any other name. */
json_t *snapshot_note(const char *name);

/* ---- spares.c ---- */

/* Returns once the default template has a sandbox ready. */
int32_t spares_start(thaw_error *error);
void spares_stop(void);

/* Starts a draft that nobody has used, with the record's network. It may change the record's id. */
int32_t spare_take(struct record *record, const char *template, const char *const *env,
                   thaw_sandbox **sandbox, thaw_error *error);
void spares_forget(const char *template);
uint32_t spares_ready(void);

/* ---- snapshots.c ---- */

struct stored_name unique_snapshot_name(void);

/* Fails unless `name` is free, or is a snapshot that the server made. */
int32_t snapshot_check_name(const char *name, thaw_error *error);

/* Stores a snapshot with `note`, in place of any that the server made under that name. */
int32_t snapshot_store(thaw_sandbox *sandbox, const char *name, const json_t *note,
                       thaw_error *error);

/* ---- network.c ---- */

struct network_plan {
    thaw_network_options options;
    thaw_secret *secrets;
    json_t *names;
};

/* Checks the rules of a request, and gives them in the form that a profile keeps. */
int32_t network_read(const json_t *rules, const json_t *internet, json_t **network,
                     thaw_error *error);

/* The plan points into `network`. */
struct network_plan network_plan(const json_t *network);
void network_plan_free(struct network_plan *plan);

#define AUTO_PLAN __attribute__((cleanup(network_plan_free)))

#endif
