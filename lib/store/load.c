/* Opens what a name holds. */
#include "lib/store/cache.h"
#include "lib/store/damage.h"

int32_t entry_open(const struct entry *entry, const char *name, struct snapshot **snapshot,
                   thaw_error *error)
{
    AUTO_RELEASE struct snapshot *disks = NULL;
    int32_t status = snapshot_open(entry->directory, STATE_FILE, snapshot, error);
    if (status != THAW_E_CORRUPT)
        return error_prefix(error, status, "cannot use '%s'", name);
    TRY(entry_open_disks(entry, name, &disks, error));
    return damage_advise_reboot(name, status, error);
}

int32_t entry_open_disks(const struct entry *entry, const char *name, struct snapshot **snapshot,
                         thaw_error *error)
{
    return error_prefix(error, snapshot_open_disks(entry->directory, STATE_FILE, snapshot, error),
                        "cannot use '%s'", name);
}

static int32_t load(thaw_store *store, const char *name, bool with_memory, deadline_t deadline,
                    struct snapshot **snapshot, thaw_error *error)
{
    if (name && strcmp(name, DEFAULT_IMAGE) == 0)
        return default_image_get(store, deadline, snapshot, error);
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    TRY(entry_borrow(store, name, deadline, &entry, error));
    return (with_memory ? entry_open : entry_open_disks)(&entry, name, snapshot, error);
}

int32_t store_load(thaw_store *store, const char *name, deadline_t deadline,
                   struct snapshot **snapshot, thaw_error *error)
{
    return load(store, name, true, deadline, snapshot, error);
}

int32_t store_load_disks(thaw_store *store, const char *name, deadline_t deadline,
                         struct snapshot **snapshot, thaw_error *error)
{
    return load(store, name, false, deadline, snapshot, error);
}
