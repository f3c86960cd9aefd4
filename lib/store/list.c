/* Describes what the store holds. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/string_list.h"
#include "lib/host/api.h"
#include "lib/host/lock.h"
#include "lib/store/cache.h"
#include "lib/store/damage.h"

static uint64_t stored_bytes(int directory)
{
    uint64_t total = 0;
    struct stat status;
    char **files = list_directory(directory, ".");
    for (size_t i = 0; files && files[i]; i++) {
        if (fstatat(directory, files[i], &status, AT_SYMLINK_NOFOLLOW) == 0)
            total += allocated_bytes(&status);
    }
    strings_free(files);
    return total;
}

static void describe_default(const thaw_store *store, thaw_entry *described)
{
    path_t path;
    struct stat status;
    described->kind = THAW_KIND_IMAGE;
    described->damaged = stat(default_image_file(store, path), &status) != 0;
    if (described->damaged) {
        described->damage = THAW_DAMAGE_STATE;
        return;
    }
    described->disk_bytes = (uint64_t)status.st_size;
    described->stored_bytes = allocated_bytes(&status);
    described->saved_at = status.st_mtime;
}

static uint32_t required_jail_of(const struct manifest *manifest)
{
    AUTO_SETTINGS struct settings settings = {0};
    /* Without the memory to tell, the stricter answer is the safe one. */
    if (!settings_load(&settings, CONST_STRINGS(manifest->metadata), ON_OPEN))
        return THAW_JAIL_ALL;
    return (uint32_t)settings.required_jail;
}

static int32_t describe(const thaw_store *store, const char *name, thaw_entry *described,
                        thaw_error *error)
{
    TRY(store_check_name(name, error));
    *described = (thaw_entry){.size = sizeof *described};
    snprintf(described->name, sizeof described->name, "%s", name);
    if (strcmp(name, DEFAULT_IMAGE) == 0) {
        describe_default(store, described);
        return THAW_OK;
    }
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    struct manifest manifest = {0};
    TRY(entry_find(store, name, &entry, error));
    described->damage = damage_find(store, &entry, name, &manifest);
    described->damaged = described->damage != THAW_DAMAGE_NONE;
    bool is_readable = described->damage != THAW_DAMAGE_STATE;
    if (is_readable) {
        described->cpus = manifest.cpus;
        described->memory_bytes = manifest.volumes[MEMORY_VOLUME].size;
        described->disk_bytes = manifest.volumes[FIRST_DISK_VOLUME].size;
        described->stored_bytes = stored_bytes(entry.directory);
        described->saved_at = (int64_t)manifest.saved_at;
        described->required_jail = required_jail_of(&manifest);
    }
    manifest_close(&manifest);
    described->kind = described->cpus || !is_readable ? THAW_KIND_SNAPSHOT : THAW_KIND_IMAGE;
    if (entry.lock >= 0) {
        described->kind = THAW_KIND_SANDBOX;
        described->run_state = holder_run_state(entry.directory);
        described->in_use = !lock_file(entry.lock, clock_now_ns());
    }
    return THAW_OK;
}

int32_t thaw_store_stat(thaw_store *store, const char *name, thaw_entry *entry, thaw_error *error)
{
    thaw_entry described;
    TRY(describe(store, name, &described, error));
    return API_WRITE(entry, &described, error);
}

static int by_text(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

int32_t store_list_names(const thaw_store *store, char ***names, thaw_error *error)
{
    path_t path;
    if (access(path_format(path, "%s/names", store->path), R_OK) != 0 && errno != ENOENT)
        return fail_errno(error, "cannot read %s", path);
    char **found = list_directory(AT_FDCWD, path);
    if (!strings_add(&found, DEFAULT_IMAGE)) {
        strings_free(found);
        return fail_no_memory(error);
    }
    qsort(found, strings_count(CONST_STRINGS(found)), sizeof *found, by_text);
    *names = found;
    return THAW_OK;
}

int32_t thaw_store_list(thaw_store *store, thaw_entry_fn visit, void *context, thaw_error *error)
{
    char **names;
    TRY(store_list_names(store, &names, error));
    for (size_t i = 0; names[i]; i++) {
        thaw_entry described;
        /* What fails here was just removed, or is no name of ours. */
        if (describe(store, names[i], &described, NULL) == THAW_OK)
            visit(context, &described);
    }
    strings_free(names);
    return THAW_OK;
}

int32_t thaw_store_label(thaw_store *store, const char *name, const char *key, char **value,
                         thaw_error *error)
{
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    AUTO_SETTINGS struct settings settings = {0};
    TRY(store_check_name(key, error));
    TRY(entry_find(store, name, &entry, error));
    TRY(error_prefix(error, entry_load_settings(&entry, &settings, error), "cannot use '%s'",
                     name));
    const char *found = strings_get(CONST_STRINGS(settings.labels), key);
    if (!found)
        return fail(error, THAW_E_NOT_FOUND, "'%s' has no label '%s'", name, key);
    *value = strdup(found);
    return *value ? THAW_OK : fail_no_memory(error);
}
