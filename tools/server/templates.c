/* What a template's name means, and the warm pools. A sandbox never returns to a pool. */
#include "tools/server/fleet.h"

#define DEFAULT_IMAGE "python"
#define POOLS_MAX 8

struct pool_key {
    char name[THAW_NAME_MAX + 1];
    json_int_t cpus;
    json_int_t memory_bytes;
    json_int_t disk_bytes;
    /* These change when someone stores something else under the name. */
    int64_t saved_at;
    uint64_t stored_bytes;
};

/* All zeroes is a free slot. */
struct pool_slot {
    struct pool_key key;
    thaw_pool *pool; /* NULL while its first user makes it */
    unsigned users;
    bool is_stale;
    double used_at_ms;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pool_slot slots[POOLS_MAX];

static int32_t look_up(const char *name, thaw_entry *entry, thaw_error *error)
{
    *entry = (thaw_entry){.size = sizeof *entry, .kind = THAW_KIND_IMAGE};
    /* The library makes this one on first use. */
    if (strcmp(name, DEFAULT_IMAGE) == 0)
        return THAW_OK;
    int32_t status = thaw_store_stat(server.store, name, entry, error);
    if (status == THAW_E_NOT_FOUND || status == THAW_E_INVALID ||
        (status == THAW_OK && entry->kind == THAW_KIND_SANDBOX))
        return fail(error, THAW_E_NOT_FOUND,
                    "the template '%s' was not found; 'thaw image add' makes one", name);
    return status;
}

bool template_is_default(const char *template)
{
    return strcmp(template, "base") == 0 || strcmp(template, "code-interpreter-v1") == 0;
}

json_t *snapshot_note(const char *name)
{
    char *text;
    if (thaw_store_label(server.store, name, NOTE_LABEL, &text, NULL) != THAW_OK)
        return NULL;
    json_auto_t *note = json_loads(text, 0, NULL);
    thaw_free(text);
    return number_of(note, "version", 0) == NOTE_VERSION ? json_incref(note) : NULL;
}

int32_t template_find(const char *template, char name[THAW_NAME_MAX + 1], struct profile *profile,
                      thaw_error *error)
{
    thaw_entry entry;
    if (template_is_default(template))
        template = server.from;
    TRY(look_up(template, &entry, error));
    snprintf(name, THAW_NAME_MAX + 1, "%s", template);

    bool is_image = entry.kind == THAW_KIND_IMAGE;
    json_auto_t *note = is_image ? NULL : snapshot_note(name);
    json_t *contexts = json_object_get(note, "contexts");
    profile->contexts = json_is_object(contexts) ? json_incref(contexts) : json_object();
    profile->has_e2b_user =
        strcmp(name, DEFAULT_IMAGE) == 0 || json_is_true(json_object_get(note, "has_e2b_user"));
    if (is_image) {
        profile->cpus = profile->cpus ?: server.cpus;
        profile->memory_bytes = profile->memory_bytes ?: server.memory_bytes;
        profile->disk_bytes = server.disk_bytes;
    }
    return THAW_OK;
}

static thaw_sandbox_options options_for(const struct pool_key *key)
{
    return (thaw_sandbox_options){.size = sizeof(thaw_sandbox_options),
                                  .from = key->name,
                                  .cpus = (uint32_t)key->cpus,
                                  .memory_bytes = key->memory_bytes,
                                  .disk_bytes = key->disk_bytes,
                                  .required_jail = server.required_jail};
}

/* Finds the key's slot, or else claims the one that has been unused for longest. May give NULL. */
static struct pool_slot *use_slot(const struct pool_key *key, thaw_pool **pool, bool *is_new)
{
    struct pool_slot *found = NULL, *oldest = NULL;
    thaw_pool *evicted = NULL;
    pthread_mutex_lock(&lock);
    for (struct pool_slot *slot = slots; slot < slots + POOLS_MAX; slot++) {
        if (!slot->is_stale && memcmp(&slot->key, key, sizeof *key) == 0)
            found = slot;
        else if (!slot->users && (!oldest || slot->used_at_ms < oldest->used_at_ms))
            oldest = slot;
    }
    *is_new = !found && oldest;
    if (*is_new) {
        found = oldest;
        evicted = found->pool;
        *found = (struct pool_slot){.key = *key};
    }
    if (found) {
        found->users++;
        found->used_at_ms = clock_now_ms();
        *pool = found->pool;
    }
    pthread_mutex_unlock(&lock);
    thaw_pool_destroy(evicted);
    return found;
}

static void leave_slot(struct pool_slot *slot)
{
    thaw_pool *stale = NULL;
    pthread_mutex_lock(&lock);
    if (--slot->users == 0 && (slot->is_stale || !slot->pool)) {
        stale = slot->pool;
        *slot = (struct pool_slot){0};
    }
    pthread_mutex_unlock(&lock);
    thaw_pool_destroy(stale);
}

static int32_t make_pool(struct pool_slot *slot, thaw_pool **pool, thaw_error *error)
{
    thaw_sandbox_options options = options_for(&slot->key);
    TRY(thaw_pool_create(server.store, &options, server.pool_size, pool, error));
    pthread_mutex_lock(&lock);
    slot->pool = *pool;
    pthread_mutex_unlock(&lock);
    return THAW_OK;
}

static int32_t take_or_create(thaw_pool *pool, const struct pool_key *key,
                              const thaw_sandbox_options *own, thaw_sandbox **sandbox,
                              thaw_error *error)
{
    if (pool && thaw_pool_ready(pool))
        fleet.counters[COUNT_POOL_HITS]++;
    if (pool)
        return thaw_pool_take(pool, own, sandbox, error);
    thaw_sandbox_options options = options_for(key);
    options.env = own->env;
    options.workdir = own->workdir;
    options.network = own->network;
    return thaw_sandbox_create(server.store, &options, sandbox, error);
}

/* With no `own`, a pool is only made. */
int32_t template_start(const char *name, const struct profile *profile,
                       const thaw_sandbox_options *own, thaw_sandbox **sandbox, thaw_error *error)
{
    thaw_entry entry;
    TRY(look_up(name, &entry, error));
    struct pool_key key = {"",
                           profile->cpus,
                           profile->memory_bytes,
                           profile->disk_bytes,
                           entry.saved_at,
                           entry.stored_bytes};
    snprintf(key.name, sizeof key.name, "%s", name);

    thaw_pool *pool = NULL;
    bool is_new = false;
    struct pool_slot *slot = server.pool_size ? use_slot(&key, &pool, &is_new) : NULL;
    int32_t status = is_new ? make_pool(slot, &pool, error) : THAW_OK;
    if (status == THAW_OK && own)
        status = take_or_create(pool, &key, own, sandbox, error);
    if (slot)
        leave_slot(slot);
    return status;
}

int32_t template_warm_default(thaw_error *error)
{
    char name[THAW_NAME_MAX + 1];
    AUTO_PROFILE struct profile profile = {0};
    TRY(template_find("base", name, &profile, error));
    return template_start(name, &profile, NULL, NULL, error);
}

void template_forget(const char *name)
{
    for (struct pool_slot *slot = slots; slot < slots + POOLS_MAX; slot++) {
        pthread_mutex_lock(&lock);
        bool is_meant = !name || strcmp(slot->key.name, name) == 0;
        slot->is_stale |= is_meant;
        slot->users += is_meant;
        pthread_mutex_unlock(&lock);
        if (is_meant)
            leave_slot(slot);
    }
}

uint32_t templates_ready(void)
{
    uint32_t count = 0;
    pthread_mutex_lock(&lock);
    for (const struct pool_slot *slot = slots; slot < slots + POOLS_MAX; slot++)
        count += slot->pool ? thaw_pool_ready(slot->pool) : 0;
    pthread_mutex_unlock(&lock);
    return count;
}
