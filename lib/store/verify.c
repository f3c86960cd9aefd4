/* Reads what the store holds, and compares it with its checksums. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/string_list.h"
#include "lib/store/store.h"
#include "snapshot/checksums.h"

#define AUTO_CLOSE_MANIFEST __attribute__((cleanup(manifest_close)))

/* Most layers are shared by many names, and a sound one is read only once. */
struct sound_layer {
    dev_t device;
    ino_t inode;
    uint64_t id;
    uint64_t checked_bytes;
    bool has_checksums;
    uint32_t counted_for; /* the number of the last name whose figures include it */
};

struct verifier {
    thaw_store *store;
    struct buffer sound_layers; /* an array of them */
    uint32_t name_number;
    thaw_verification result; /* of the name at hand */
};

static struct sound_layer *find_sound(const struct verifier *verifier,
                                      const struct sound_layer *like)
{
    struct sound_layer *all = (struct sound_layer *)verifier->sound_layers.data;
    for (size_t i = 0; i < verifier->sound_layers.length / sizeof *all; i++) {
        if (all[i].id == like->id && all[i].inode == like->inode && all[i].device == like->device)
            return &all[i];
    }
    return NULL;
}

static int32_t verify_layer(struct verifier *verifier, int directory, struct layer *layer,
                            thaw_error *error)
{
    struct stat file;
    TRY(snapshot_open_layer(directory, layer, error));
    if (fstat(layer->fd, &file) != 0)
        return fail_errno(error, "cannot examine a layer");
    struct sound_layer found = {.device = file.st_dev, .inode = file.st_ino, .id = layer->id};
    if (!find_sound(verifier, &found)) {
        int32_t status = layer_verify(layer, &found.has_checksums, &found.checked_bytes, error);
        if (status == THAW_OK || status == THAW_E_CORRUPT)
            layer_mark_damaged(layer, status == THAW_E_CORRUPT);
        TRY(status);
        buffer_add(&verifier->sound_layers, &found, sizeof found);
    }
    struct sound_layer *sound = find_sound(verifier, &found);
    if (!sound)
        return fail_no_memory(error);
    if (sound->counted_for != verifier->name_number) {
        sound->counted_for = verifier->name_number;
        verifier->result.checked_bytes += sound->checked_bytes;
        verifier->result.unchecked_layers += !sound->has_checksums;
    }
    return THAW_OK;
}

/* The worst that was found in one state file and its layers. */
struct finding {
    uint32_t damage;
    thaw_error cause;
};

/* Goes on after damage, so that each damaged layer gets its mark. */
static int32_t verify_state(struct verifier *verifier, int directory, const char *file,
                            struct finding *finding, thaw_error *error)
{
    AUTO_CLOSE_MANIFEST struct manifest manifest = {0};
    finding->damage = THAW_DAMAGE_NONE;
    if (snapshot_peek(directory, file, &manifest, &finding->cause) != THAW_OK) {
        finding->damage = THAW_DAMAGE_STATE;
        return THAW_OK;
    }
    if (manifest_lacks_memory(&manifest) && strcmp(file, STATE_FILE) == 0) {
        finding->damage = THAW_DAMAGE_MEMORY;
        error_set(&finding->cause, THAW_E_CORRUPT, "it was lost");
    }
    for (uint32_t i = 0; i < manifest.volume_count; i++) {
        for (uint32_t j = 0; j < manifest.volumes[i].layer_count; j++) {
            thaw_error cause;
            int32_t status =
                verify_layer(verifier, directory, &manifest.volumes[i].layers[j], &cause);
            if (status == THAW_E_CORRUPT)
                *finding = (struct finding){
                    i == MEMORY_VOLUME ? THAW_DAMAGE_MEMORY : THAW_DAMAGE_DISK, cause};
            else if (status != THAW_OK)
                return fail(error, status, "%s", cause.message);
        }
    }
    return THAW_OK;
}

/* Keeps the first finding for a name, which is the one about its present state if there is any. */
static void report(struct verifier *verifier, const struct finding *finding, const char *whose,
                   const char *remedy)
{
    static const char *const parts[] = {
        [THAW_DAMAGE_MEMORY] = "memory",
        [THAW_DAMAGE_DISK] = "disk",
        [THAW_DAMAGE_STATE] = "state file",
    };
    thaw_verification *result = &verifier->result;
    if (finding->damage == THAW_DAMAGE_NONE || result->damage != THAW_DAMAGE_NONE)
        return;
    result->damage = finding->damage;
    snprintf(result->problem, sizeof result->problem, "%s %s is damaged: %.*s; %.*s", whose,
             parts[finding->damage], THAW_PROBLEM_MAX / 3, finding->cause.message,
             THAW_PROBLEM_MAX / 3, remedy);
}

static int32_t verify_entry(struct verifier *verifier, const char *name, int64_t timeout_ms,
                            thaw_error *error)
{
    struct finding finding;
    path_t reboot;
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    TRY(entry_borrow(verifier->store, name, deadline_after_ms(timeout_ms), &entry, error));
    TRY(verify_state(verifier, entry.directory, STATE_FILE, &finding, error));
    report(verifier, &finding, "its",
           finding.damage == THAW_DAMAGE_MEMORY
               ? path_format(reboot, "'thaw reboot %s' boots it from its disk", name)
               : "replace it from a sound snapshot, export or source");
    if (entry.lock < 0)
        return THAW_OK;
    TRY(verify_state(verifier, entry.directory, ORIGIN_FILE, &finding, error));
    report(verifier, &finding, "its original",
           "only a reset to when it was made needs that, and a fork of it starts afresh");
    return THAW_OK;
}

static int32_t verify_template(struct verifier *verifier, const char *path, thaw_error *error)
{
    struct finding finding;
    AUTO_CLOSE int directory = open(path, O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return THAW_OK; /* one of the files beside the templates */
    TRY(verify_state(verifier, directory, STATE_FILE, &finding, error));
    if (finding.damage == THAW_DAMAGE_NONE || !is_same_file(directory, path))
        return THAW_OK;
    report(verifier, &finding, "a template's", "it was removed, and the next start makes it again");
    return store_discard(verifier->store, path, error);
}

static int32_t verify_name(struct verifier *verifier, const char *name, int64_t timeout_ms,
                           thaw_error *error)
{
    verifier->name_number++;
    verifier->result = (thaw_verification){.size = sizeof verifier->result};
    snprintf(verifier->result.name, sizeof verifier->result.name, "%s", name);
    if (strcmp(name, DEFAULT_IMAGE) != 0)
        TRY(verify_entry(verifier, name, timeout_ms, error));

    path_t folder;
    path_t path;
    path_format(folder, "%s/templates/%s", verifier->store->path, name);
    char **keys = list_directory(AT_FDCWD, folder);
    int32_t status = THAW_OK;
    for (size_t i = 0; keys && keys[i] && status == THAW_OK; i++)
        status = verify_template(verifier, path_format(path, "%s/%s", folder, keys[i]), error);
    strings_free(keys);
    return status;
}

int32_t thaw_store_verify(thaw_store *store, const char *const *names, thaw_verification_fn visit,
                          void *context, int64_t timeout_ms, thaw_error *error)
{
    char **all_names = NULL;
    if (!names)
        TRY(store_list_names(store, &all_names, error));
    struct verifier verifier = {.store = store};
    thaw_verification damaged = {0};
    int32_t status = THAW_OK;
    for (const char *const *name = names ?: CONST_STRINGS(all_names); *name && !status; name++) {
        status = verify_name(&verifier, *name, timeout_ms, error);
        if (status == THAW_OK && visit)
            visit(context, &verifier.result);
        if (status == THAW_OK && damaged.damage == THAW_DAMAGE_NONE)
            damaged = verifier.result;
        /* What was listed may have been removed since, or be no name of ours. */
        if (!names && (status == THAW_E_NOT_FOUND || status == THAW_E_INVALID))
            status = THAW_OK;
    }
    buffer_free(&verifier.sound_layers);
    strings_free(all_names);
    if (status == THAW_OK && damaged.damage != THAW_DAMAGE_NONE)
        return fail(error, THAW_E_CORRUPT, "'%s': %s", damaged.name, damaged.problem);
    return status;
}
