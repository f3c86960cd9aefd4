#include "lib/share/shares.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/string_list.h"
#include "lib/share/attach.h"
#include "wire/share.h"

/* In the state, with an index after it: where the guest has a share, in the order of a plan. */
#define KEY_MOUNTED "mounted."
#define KEY_SIZE (sizeof KEY_MOUNTED + NUMBER_SIZE)

struct shares {
    struct shares_owner owner;
    pthread_mutex_t lock; /* over all that follows */
    struct share_plan plan;
    bool stopped;
};

static void unlock(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Holds the lock until the end of the scope. */
#define LOCK(shares)                                                                               \
    __attribute__((cleanup(unlock))) pthread_mutex_t *held = &(shares)->lock;                      \
    pthread_mutex_lock(held)

struct shares *shares_new(const struct shares_owner *owner)
{
    struct shares *shares = malloc(sizeof *shares);
    if (shares)
        *shares = (struct shares){.owner = *owner, .lock = PTHREAD_MUTEX_INITIALIZER};
    return shares;
}

void shares_free(struct shares *shares)
{
    share_plan_clear(&shares->plan);
    free(shares);
}

static void stop_servers(struct shares *shares)
{
    for (size_t i = 0; i < shares->plan.count; i++)
        share_server_stop(TAKE_POINTER(shares->plan.shares[i].server));
}

void shares_stop(struct shares *shares)
{
    LOCK(shares);
    shares->stopped = true;
    stop_servers(shares);
}

static int32_t check_runs(const struct shares *shares, thaw_error *error)
{
    return shares->stopped ? fail(error, THAW_E_STOPPED, "the sandbox has ended") : THAW_OK;
}

/* ---- Starting ---- */

static const char *mounted_key(char key[KEY_SIZE], size_t index)
{
    snprintf(key, KEY_SIZE, KEY_MOUNTED "%zu", index);
    return key;
}

static const char *mounted_path(const char *const *state, size_t index)
{
    char key[KEY_SIZE];
    return index < THAW_MOUNTS_MAX ? strings_get(state, mounted_key(key, index)) : NULL;
}

/*
 * Goes through the plan and the state together, so that each path is settled before those within
 * it. A failure does not stop that, as the guest may have to run all the same.
 */
static int32_t bring_up(struct shares *shares, const char *const *state, deadline_t deadline,
                        thaw_error *error)
{
    int32_t status = THAW_OK;
    TRY(check_runs(shares, error));
    for (size_t planned = 0, mounted = 0;;) {
        struct share *share = planned < shares->plan.count ? &shares->plan.shares[planned] : NULL;
        const char *path = mounted_path(state, mounted);
        if (!share && !path)
            return status;
        int order = !share ? 1 : !path ? -1 : strcmp(share->guest_path, path);
        thaw_error *first_error = status == THAW_OK ? error : NULL;
        int32_t step = order > 0 ? share_detach(&shares->owner, path, 0, deadline, first_error)
                                 : share_attach(&shares->owner, share, deadline, first_error);
        status = status == THAW_OK ? step : status;
        planned += order <= 0;
        mounted += order >= 0;
    }
}

/* The store says what each sandbox may reach, so a guest that could write there could reach all. */
static int32_t check_spares_store(const thaw_store *store, const struct share *share,
                                  thaw_error *error)
{
    path_t real;
    const char *store_path = realpath(store->path, real) ?: store->path;
    const char *path = share->host_path;
    if (mode_writes_to_host(share->mode) &&
        (strcmp(path, "/") == 0 || path_is_within(store_path, path) ||
         path_is_within(path, store_path)))
        return fail_invalid(error, "cannot share %s writably: the guest could change the store, %s",
                            path, store_path);
    return THAW_OK;
}

static void warn_of_hooks(const thaw_store *store, const struct share *share)
{
    path_t git;
    if (mode_writes_to_host(share->mode) &&
        access(path_format(git, "%s/.git", share->host_path), F_OK) == 0)
        store_progress(store,
                       "the guest can write to %s, and Git on this host will run any hook that it "
                       "plants there; an overlay prevents that",
                       git);
}

static int32_t read_given(const thaw_store *store, const thaw_mount *const *mounts,
                          struct share_plan *plan, thaw_error *error)
{
    TRY(share_plan_from_mounts(plan, mounts, error));
    for (size_t i = 0; i < plan->count; i++)
        TRY(check_spares_store(store, &plan->shares[i], error));
    return THAW_OK;
}

/* An empty plan says as much itself. */
static void tell_of_loss(const thaw_store *store, const struct share_plan *given,
                         const char *guest_path)
{
    if (given->count > 0 && !share_plan_find(given, guest_path))
        store_progress(store, "mounts replace all that the sandbox had kept, so it loses %s",
                       guest_path);
}

static int32_t start_as_given(struct shares *shares, const thaw_mount *const *mounts,
                              const char *const *state, const char *const *kept,
                              deadline_t deadline, thaw_error *error)
{
    const thaw_store *store = shares->owner.store;
    struct share_plan *plan = &shares->plan;
    TRY(read_given(store, mounts, plan, error));
    TRY(bring_up(shares, state, deadline, error));
    for (size_t i = 0; i < plan->count; i++)
        warn_of_hooks(store, &plan->shares[i]);
    for (size_t i = MOUNT_GUEST_WORD; i < strings_count(kept); i += MOUNT_WORDS)
        tell_of_loss(store, plan, kept[i]);
    return THAW_OK;
}

static int32_t check_is_still_there(const struct share *share, thaw_error *error)
{
    AUTO_CLOSE int root = -1;
    bool is_file;
    thaw_error cause;
    if (share_open_root(share->host_path, share->mode == THAW_MOUNT_READ_WRITE, &root, &is_file,
                        &cause) == THAW_OK)
        return THAW_OK;
    return fail(error, cause.code, "%s; give the sandbox other mounts, or none (--no-mounts)",
                cause.message);
}

int32_t shares_start(struct shares *shares, const thaw_mount *const *mounts,
                     const char *const *state, const struct settings *settings, deadline_t deadline,
                     thaw_error *error)
{
    LOCK(shares);
    const char *const *kept = CONST_STRINGS(settings->mounts);
    if (mounts)
        return start_as_given(shares, mounts, state, kept, deadline, error);
    TRY(share_plan_from_settings(&shares->plan, kept, error));
    for (size_t i = 0; i < shares->plan.count; i++)
        TRY(check_is_still_there(&shares->plan.shares[i], error));
    return bring_up(shares, state, deadline, error);
}

static int32_t copy_plan(struct shares *shares, struct share_plan *copy, thaw_error *error)
{
    LOCK(shares);
    for (size_t i = 0; i < shares->plan.count; i++) {
        const struct share *share = &shares->plan.shares[i];
        TRY(share_plan_add(copy, share->mode, share->host_path, share->guest_path, error));
    }
    return THAW_OK;
}

int32_t shares_start_fork(struct shares *shares, struct shares *parent, const char *const *state,
                          deadline_t deadline, thaw_error *error)
{
    /* Nobody else has the fork yet. */
    TRY(copy_plan(parent, &shares->plan, error));
    for (size_t i = 0; i < shares->plan.count; i++) {
        if (shares->plan.shares[i].mode == THAW_MOUNT_READ_WRITE)
            shares->plan.shares[i].mode = THAW_MOUNT_READ_ONLY;
    }
    return bring_up(shares, state, deadline, error);
}

int32_t shares_restart(struct shares *shares, const char *const *state, deadline_t deadline,
                       thaw_error *error)
{
    LOCK(shares);
    stop_servers(shares);
    return bring_up(shares, state, deadline, error);
}

bool shares_need_guest(struct shares *shares, const char *const *state)
{
    LOCK(shares);
    return shares->plan.count > 0 || mounted_path(state, 0);
}

int32_t shares_save(struct shares *shares, char ***state, struct settings *settings,
                    deadline_t deadline, thaw_error *error)
{
    /* The freeze has already brought each server's table into the guest. */
    (void)deadline;
    LOCK(shares);
    char key[KEY_SIZE];
    for (size_t i = 0; i < shares->plan.count; i++) {
        const struct share *share = &shares->plan.shares[i];
        if (share->mode == THAW_MOUNT_PASSTHROUGH)
            return fail(
                error, THAW_E_UNSUPPORTED,
                "the sandbox cannot be saved or forked while it has the passthrough mount %s",
                share->guest_path);
    }
    strings_free(TAKE_POINTER(settings->mounts));
    strings_drop(*state, KEY_MOUNTED);
    bool is_whole = share_plan_store(&shares->plan, &settings->mounts);
    for (size_t i = 0; is_whole && i < shares->plan.count; i++)
        is_whole = strings_set(state, mounted_key(key, i), shares->plan.shares[i].guest_path);
    return is_whole ? THAW_OK : fail_no_memory(error);
}

/* ---- While it runs ---- */

static int32_t attach_within(struct shares *shares, const char *guest_path, bool with_itself,
                             deadline_t deadline, thaw_error *error)
{
    for (size_t i = 0; i < shares->plan.count; i++) {
        struct share *share = &shares->plan.shares[i];
        if (path_is_within(share->guest_path, guest_path) &&
            (with_itself || strcmp(share->guest_path, guest_path) != 0))
            TRY(share_attach(&shares->owner, share, deadline, error));
    }
    return THAW_OK;
}

static void swap_shares(struct share *one, struct share *other)
{
    struct share kept = *one;
    *one = *other;
    *other = kept;
}

/* Leaves in `wanted` what it has replaced, if anything. */
static int32_t add(struct shares *shares, struct share *wanted, deadline_t deadline,
                   thaw_error *error)
{
    path_t path;
    struct share_plan *plan = &shares->plan;
    bool is_new = !share_plan_find(plan, path_format(path, "%s", wanted->guest_path));
    if (is_new)
        TRY(share_plan_add(plan, wanted->mode, wanted->host_path, path, error));
    struct share *place = share_plan_find(plan, path);
    swap_shares(place, wanted);
    int32_t status = attach_within(shares, path, true, deadline, error);
    if (status == THAW_OK) {
        warn_of_hooks(shares->owner.store, place);
        return THAW_OK;
    }
    /* The guest may have unmounted what was there, or may yet finish the mount. */
    swap_shares(place, wanted);
    deadline = deadline_after_ms(GUEST_ANSWER_TIMEOUT_MS);
    if (is_new) {
        share_plan_remove(plan, place);
        share_detach(&shares->owner, path, 0, deadline, NULL);
    }
    attach_within(shares, path, true, deadline, NULL);
    return status;
}

int32_t shares_add(struct shares *shares, const thaw_mount *mount, deadline_t deadline,
                   thaw_error *error)
{
    LOCK(shares);
    AUTO_SHARE_PLAN struct share_plan given = {0};
    TRY(check_runs(shares, error));
    TRY(read_given(shares->owner.store, (const thaw_mount *const[]){mount, NULL}, &given, error));
    return add(shares, given.shares, deadline, error);
}

static int32_t take_away(struct shares *shares, struct share *share, uint64_t flags,
                         deadline_t deadline, thaw_error *error)
{
    path_t path;
    path_format(path, "%s", share->guest_path);
    int32_t status = share_detach(&shares->owner, path, flags, deadline, error);
    /* A guest that does not obey loses the share all the same. */
    share_plan_remove(&shares->plan, share);
    TRY(status);
    return attach_within(shares, path, false, deadline, error);
}

int32_t shares_remove(struct shares *shares, const char *guest_path, deadline_t deadline,
                      thaw_error *error)
{
    LOCK(shares);
    path_t path;
    TRY(check_runs(shares, error));
    TRY(share_tidy_guest_path(guest_path, path, error));
    struct share *share = share_plan_find(&shares->plan, path);
    if (!share)
        return fail(error, THAW_E_NOT_FOUND, "nothing is mounted at %s", path);
    uint64_t flags = share->mode == THAW_MOUNT_OVERLAY ? GUEST_UNMOUNT_DISCARD : 0;
    return take_away(shares, share, flags, deadline, error);
}

static bool is_served_as(const struct share *present, const struct share *wanted)
{
    return present && present->server && present->mode == wanted->mode &&
           strcmp(present->host_path, wanted->host_path) == 0;
}

int32_t shares_replace_all(struct shares *shares, const thaw_mount *const *mounts,
                           deadline_t deadline, thaw_error *error)
{
    LOCK(shares);
    AUTO_SHARE_PLAN struct share_plan given = {0};
    TRY(check_runs(shares, error));
    TRY(read_given(shares->owner.store, mounts, &given, error));
    for (size_t i = shares->plan.count; i-- > 0;) {
        struct share *share = &shares->plan.shares[i];
        tell_of_loss(shares->owner.store, &given, share->guest_path);
        if (!share_plan_find(&given, share->guest_path))
            TRY(take_away(shares, share, 0, deadline, error));
    }
    for (size_t i = 0; i < given.count; i++) {
        struct share *wanted = &given.shares[i];
        if (!is_served_as(share_plan_find(&shares->plan, wanted->guest_path), wanted))
            TRY(add(shares, wanted, deadline, error));
    }
    return THAW_OK;
}

size_t shares_copy_server_fds(struct shares *shares, int fds[THAW_MOUNTS_MAX])
{
    LOCK(shares);
    for (size_t i = 0; i < shares->plan.count; i++) {
        const struct share_server *server = shares->plan.shares[i].server;
        fds[i] = server ? fcntl(share_server_fd(server), F_DUPFD_CLOEXEC, 0) : -1;
    }
    return shares->plan.count;
}

int32_t shares_replace_dead_servers(struct shares *shares, deadline_t deadline, thaw_error *error)
{
    LOCK(shares);
    for (size_t i = 0; i < shares->plan.count; i++) {
        struct share *share = &shares->plan.shares[i];
        enum share_server_state state =
            share->server ? share_server_state(share->server) : SHARE_SERVER_RUNS;
        if (state != SHARE_SERVER_RUNS)
            share_server_stop(TAKE_POINTER(share->server));
        if (state != SHARE_SERVER_DIED)
            continue;
        TRY(error_prefix(error, attach_within(shares, share->guest_path, true, deadline, error),
                         "the server of %s has died", share->guest_path));
        store_progress(shares->owner.store,
                       "the server of %s died and was replaced, which closed the files there",
                       share->guest_path);
    }
    return THAW_OK;
}

int32_t shares_list(struct shares *shares, thaw_mount_fn visit, void *context, thaw_error *error)
{
    /* A copy, so that `visit` may make any call. */
    AUTO_SHARE_PLAN struct share_plan plan = {0};
    TRY(copy_plan(shares, &plan, error));
    for (size_t i = 0; i < plan.count; i++) {
        const struct share *share = &plan.shares[i];
        visit(context,
              &(thaw_mount){sizeof(thaw_mount), share->mode, share->host_path, share->guest_path});
    }
    return THAW_OK;
}
