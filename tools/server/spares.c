/* Pools of sandboxes that were started ahead. Each is handed out once, and never returns. */
#include <limits.h>

#include "tools/server/fleet.h"

#define POOLS_MAX 8

struct pool_key {
    char template[THAW_NAME_MAX + 1];
    char workdir[PATH_MAX];
    json_int_t cpus;
    json_int_t memory_bytes;
    json_int_t disk_bytes;
    /* These change when someone stores something else under the name. */
    int64_t saved_at;
    uint64_t stored_bytes;
};

struct spare {
    char id[ID_LENGTH + 1];
    thaw_sandbox *sandbox;
    struct spare *next;
};

/* All zeroes is a free one. */
struct pool {
    struct pool_key key;
    uint64_t serial; /* tells it from an earlier pool in the same place */
    struct spare *spares;
    int count;
    bool is_failing; /* it is not refilled until its next use */
    double used_at_ms;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct pool pools[POOLS_MAX];
static uint64_t last_serial;
static bool is_stopping;
static pthread_t refiller;

static int32_t make_key(const char *template, const struct profile *profile, struct pool_key *key,
                        thaw_error *error)
{
    thaw_entry entry;
    TRY(template_stat(template, &entry, error));
    *key = (struct pool_key){.cpus = profile->cpus,
                             .memory_bytes = profile->memory_bytes,
                             .disk_bytes = profile->disk_bytes,
                             .saved_at = entry.saved_at,
                             .stored_bytes = entry.stored_bytes};
    snprintf(key->template, sizeof key->template, "%s", template);
    snprintf(key->workdir, sizeof key->workdir, "%s", profile_workdir(profile) ?: "");
    return THAW_OK;
}

static int32_t start_draft(const char *id, const struct pool_key *key, const char *const *env,
                           const json_t *network, thaw_sandbox **sandbox, thaw_error *error)
{
    thaw_sandbox_options options = {.size = sizeof options,
                                    .from = key->template,
                                    .cpus = (uint32_t)key->cpus,
                                    .memory_bytes = key->memory_bytes,
                                    .disk_bytes = key->disk_bytes,
                                    .env = env,
                                    .workdir = *key->workdir ? key->workdir : NULL,
                                    .required_jail = server.required_jail};
    TRY(draft_create(id, &options, error));
    return holding_start(id, network, sandbox, error);
}

static void discard(struct spare *spares)
{
    for (struct spare *spare; (spare = spares); free(spare)) {
        spares = spare->next;
        thaw_sandbox_destroy(spare->sandbox);
        holding_remove(spare->id, NULL);
        if (server.audit_folder) {
            AUTO_FREE char *log = formatted("%s/%s.jsonl", server.audit_folder, spare->id);
            unlink(log);
        }
    }
}

/* Called with the lock, which it lets go of meanwhile. */
static int32_t add_spare(struct pool *pool, thaw_error *error)
{
    struct pool wanted = *pool;
    struct spare *spare = allocate(sizeof *spare);
    make_id(spare->id);
    pthread_mutex_unlock(&lock);
    int32_t status = start_draft(spare->id, &wanted.key, NULL, NULL, &spare->sandbox, error);
    pthread_mutex_lock(&lock);
    if (pool->serial == wanted.serial && status == THAW_OK) {
        spare->next = pool->spares;
        pool->spares = spare;
        pool->count++;
        return THAW_OK;
    }
    pool->is_failing |= pool->serial == wanted.serial;
    pthread_mutex_unlock(&lock);
    discard(spare);
    pthread_mutex_lock(&lock);
    return status;
}

static void *refill(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&lock);
    while (!is_stopping) {
        struct pool *wanting = NULL;
        for (struct pool *pool = pools; pool < pools + POOLS_MAX; pool++) {
            if (pool->serial && !pool->is_failing && pool->count < server.pool_size &&
                (!wanting || pool->count < wanting->count))
                wanting = pool;
        }
        if (wanting)
            add_spare(wanting, NULL);
        else
            pthread_cond_wait(&changed, &lock);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* With the lock. NULL if there is none. */
static struct pool *find_pool(const struct pool_key *key)
{
    for (struct pool *pool = pools; pool < pools + POOLS_MAX; pool++) {
        if (memcmp(&pool->key, key, sizeof *key) == 0)
            return pool;
    }
    return NULL;
}

/* Has the key's pool filled, if need be in place of the one that has been unused for longest. */
static void keep_ready(const struct pool_key *key)
{
    struct spare *evicted = NULL;
    pthread_mutex_lock(&lock);
    struct pool *pool = find_pool(key);
    if (!pool) {
        pool = pools;
        for (struct pool *other = pools; other < pools + POOLS_MAX; other++)
            pool = other->used_at_ms < pool->used_at_ms ? other : pool;
        evicted = pool->spares;
        *pool = (struct pool){.key = *key, .serial = ++last_serial};
    }
    pool->used_at_ms = clock_now_ms();
    pool->is_failing = false;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    discard(evicted);
}

/* NULL if none is ready. The operator may have stopped one. */
static struct spare *take_live_spare(const struct pool_key *key)
{
    for (;;) {
        pthread_mutex_lock(&lock);
        struct pool *pool = find_pool(key);
        struct spare *spare = pool ? pool->spares : NULL;
        if (spare) {
            pool->spares = TAKE_POINTER(spare->next);
            pool->count--;
        }
        pthread_mutex_unlock(&lock);
        if (!spare || thaw_sandbox_check(spare->sandbox, NULL) == THAW_OK)
            return spare;
        discard(spare);
    }
}

static int32_t hand_over(struct spare *spare, struct record *record, thaw_sandbox **sandbox,
                         thaw_error *error)
{
    AUTO_PLAN struct network_plan plan = network_plan(record->profile.network);
    fleet.counters[COUNT_POOL_HITS]++;
    record_set_id(record, spare->id);
    *sandbox = spare->sandbox;
    free(spare);
    return server.has_network ? thaw_network_set(*sandbox, &plan.options, GUEST_TIMEOUT_MS, error)
                              : THAW_OK;
}

int32_t spare_take(struct record *record, const char *template, const char *const *env,
                   thaw_sandbox **sandbox, thaw_error *error)
{
    struct pool_key key;
    TRY(make_key(template, &record->profile, &key, error));
    /* A sandbox gets its variables when it starts. */
    bool suits_pool = server.pool_size > 0 && !env[0];
    struct spare *spare = suits_pool ? take_live_spare(&key) : NULL;
    TRY(spare ? hand_over(spare, record, sandbox, error)
              : start_draft(record->id, &key, env, record->profile.network, sandbox, error));
    if (suits_pool)
        keep_ready(&key);
    return THAW_OK;
}

void spares_forget(const char *template)
{
    for (struct pool *pool = pools; pool < pools + POOLS_MAX; pool++) {
        struct spare *unwanted = NULL;
        pthread_mutex_lock(&lock);
        if (!template || strcmp(pool->key.template, template) == 0) {
            unwanted = pool->spares;
            *pool = (struct pool){0};
        }
        pthread_mutex_unlock(&lock);
        discard(unwanted);
    }
}

uint32_t spares_ready(void)
{
    uint32_t count = 0;
    pthread_mutex_lock(&lock);
    for (const struct pool *pool = pools; pool < pools + POOLS_MAX; pool++)
        count += (uint32_t)pool->count;
    pthread_mutex_unlock(&lock);
    return count;
}

int32_t spares_start(thaw_error *error)
{
    char template[THAW_NAME_MAX + 1];
    struct pool_key key;
    AUTO_PROFILE struct profile profile = {0};
    TRY(template_find("base", template, &profile, error));
    TRY(make_key(template, &profile, &key, error));
    if (server.pool_size > 0) {
        keep_ready(&key);
        pthread_mutex_lock(&lock);
        int32_t status = add_spare(find_pool(&key), error);
        pthread_mutex_unlock(&lock);
        TRY(status);
    }
    errno = pthread_create(&refiller, NULL, refill, NULL);
    return errno == 0 ? THAW_OK : fail_system(error, "cannot start a thread");
}

void spares_stop(void)
{
    pthread_mutex_lock(&lock);
    is_stopping = true;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    pthread_join(refiller, NULL);
    spares_forget(NULL);
}
