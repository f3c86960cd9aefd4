#include "lib/store/damage.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

#define REFUSAL_SIZE sizeof "0123456789abcdef 01234567"
#define MACHINE_ID_SIZE sizeof "0123456789abcdef0123456789abcdef"

static char *refusal_path(path_t path, const thaw_store *store, const char *name)
{
    return path_format(path, "%s/names/%s/refused", store->path, name);
}

/* The machine's id is confidential, so only its checksum is stored. */
static char *refusal_text(char text[REFUSAL_SIZE], uint64_t state_id)
{
    char machine[MACHINE_ID_SIZE];
    read_text("/etc/machine-id", machine, sizeof machine);
    uint32_t host = (uint32_t)crc32(0, (const Bytef *)machine, (uInt)strlen(machine));
    snprintf(text, REFUSAL_SIZE, "%016" PRIx64 " %08" PRIx32, state_id, host);
    return text;
}

static bool was_refused(const thaw_store *store, const char *name, uint64_t state_id)
{
    path_t path;
    char found[REFUSAL_SIZE];
    char expected[REFUSAL_SIZE];
    return read_text(refusal_path(path, store, name), found, sizeof found) &&
           strcmp(found, refusal_text(expected, state_id)) == 0;
}

void damage_remember_refusal(const thaw_store *store, const char *name, uint64_t state_id)
{
    path_t path;
    char text[REFUSAL_SIZE];
    refusal_text(text, state_id);
    store_write_hint(refusal_path(path, store, name), text, strlen(text));
}

void damage_forget_refusal(const thaw_store *store, const char *name, uint64_t state_id)
{
    path_t path;
    if (was_refused(store, name, state_id))
        unlink(refusal_path(path, store, name));
}

static bool has_damaged_layer(int directory, const struct volume *volume)
{
    for (uint32_t i = 0; i < volume->layer_count; i++) {
        struct layer layer = volume->layers[i];
        int32_t status = snapshot_open_layer(directory, &layer, NULL);
        AUTO_CLOSE int fd = layer.fd;
        if (status == THAW_E_CORRUPT || (fd >= 0 && layer_is_marked_damaged(&layer)))
            return true;
    }
    return false;
}

static uint32_t damage_of_layers(int directory, const struct manifest *manifest)
{
    for (uint32_t i = FIRST_DISK_VOLUME; i < manifest->volume_count; i++) {
        if (has_damaged_layer(directory, &manifest->volumes[i]))
            return THAW_DAMAGE_DISK;
    }
    if (manifest_lacks_memory(manifest) ||
        has_damaged_layer(directory, &manifest->volumes[MEMORY_VOLUME]))
        return THAW_DAMAGE_MEMORY;
    return THAW_DAMAGE_NONE;
}

uint32_t damage_find(const thaw_store *store, const struct entry *entry, const char *name,
                     struct manifest *manifest)
{
    uint32_t damage = THAW_DAMAGE_NONE;
    /* A save may replace the state and its layers meanwhile, so damage gets a second look. */
    for (;;) {
        uint64_t examined_id = manifest->id;
        manifest_close(manifest);
        if (snapshot_peek(entry->directory, STATE_FILE, manifest, NULL) != THAW_OK)
            return THAW_DAMAGE_STATE;
        if (damage != THAW_DAMAGE_NONE && manifest->id == examined_id)
            return damage;
        damage = damage_of_layers(entry->directory, manifest);
        if (damage == THAW_DAMAGE_NONE)
            return was_refused(store, name, manifest->id) ? THAW_DAMAGE_HOST : THAW_DAMAGE_NONE;
    }
}

int32_t damage_open_origin(const struct entry *entry, struct snapshot **origin, thaw_error *error)
{
    int32_t status = snapshot_open(entry->directory, ORIGIN_FILE, origin, error);
    if (status != THAW_E_CORRUPT)
        return status;
    return snapshot_open_disks(entry->directory, ORIGIN_FILE, origin, error);
}

void damage_drop_from_origin(const struct entry *entry)
{
    AUTO_RELEASE struct snapshot *origin = NULL;
    if (damage_open_origin(entry, &origin, NULL) == THAW_OK &&
        manifest_lacks_memory(&origin->manifest))
        snapshot_write(origin, entry->directory, ORIGIN_FILE, NULL);
}

int32_t damage_advise_reboot(const char *name, int32_t code, thaw_error *error)
{
    if (!error)
        return code;
    thaw_error cause = *error;
    return fail(error, code,
                "cannot restore '%s': %s; 'thaw reboot %s' boots it from its disk, with its files "
                "but without its processes",
                name, cause.message, name);
}
