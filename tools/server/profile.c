/*
 * A stored sandbox's profile is a file in the server's folder. A label would change only with the
 * next save, and a new timeout or a tighter network rule must last from the moment it is accepted.
 */
#include <dirent.h>
#include <unistd.h>

#include "tools/server/fleet.h"

#define FORMAT_VERSION 1
#define SUFFIX ".json"

#define LAYOUT                                                                                     \
    "{s:i, s:O, s:O, s:O, s:O, s:O, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:b, s:b, s:b, s:b}"
/* `of` is a prefix that gives each member's value or its address. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define MEMBERS(of)                                                                                \
    "template", of.template, "metadata", of.metadata, "network", of.network, "contexts",           \
        of.contexts, "origin", of.origin, "cpus", of.cpus, "memory_bytes", of.memory_bytes,        \
        "disk_bytes", of.disk_bytes, "started_ms", of.started_ms, "ends_ms", of.ends_ms,           \
        "timeout_seconds", of.timeout_seconds, "retention_seconds", of.retention_seconds,          \
        "has_e2b_user", of.has_e2b_user, "auto_pause", of.auto_pause, "auto_resume",               \
        of.auto_resume, "is_paused", of.is_paused
// NOLINTEND(bugprone-macro-parentheses)

void profile_retain(const struct profile *profile)
{
    json_incref(profile->template);
    json_incref(profile->metadata);
    json_incref(profile->network);
    json_incref(profile->contexts);
    json_incref(profile->origin);
    json_incref(profile->defaults);
}

void profile_release(const struct profile *profile)
{
    json_decref(profile->template);
    json_decref(profile->metadata);
    json_decref(profile->network);
    json_decref(profile->contexts);
    json_decref(profile->origin);
    json_decref(profile->defaults);
}

const char *profile_user(const struct profile *profile)
{
    return text_of(profile->defaults, "user") ?: profile->has_e2b_user ? E2B_USER : NULL;
}

const char *profile_workdir(const struct profile *profile)
{
    return text_of(profile->defaults, "workdir") ?: profile->has_e2b_user ? E2B_HOME : NULL;
}

void profile_set_timeout(struct profile *profile, json_int_t seconds)
{
    profile->timeout_seconds = seconds;
    profile->ends_ms = wall_ms() + seconds * MS_PER_SECOND;
}

static char *path_of(const char *id)
{
    return formatted("%s/%s" SUFFIX, server.folder, id);
}

int32_t profile_store(const char *id, const struct profile *profile, thaw_error *error)
{
    json_auto_t *without_secrets = allocated(json_copy(profile->network));
    json_object_del(without_secrets, "rules");
    struct profile stored = *profile;
    stored.network = without_secrets;
    json_auto_t *json = json_pack(LAYOUT, "version", FORMAT_VERSION, MEMBERS(stored));
    json_object_update_new(json, json_pack("{s:O*, s:b}", "defaults", profile->defaults, "is_awake",
                                           profile->is_awake));
    AUTO_FREE char *text = allocated(json_dumps(json, JSON_COMPACT));
    AUTO_FREE char *path = path_of(id);
    return write_private_file(path, text, error);
}

void profile_remove(const char *id)
{
    AUTO_FREE char *path = path_of(id);
    unlink(path);
}

bool profile_exists(const char *id)
{
    AUTO_FREE char *path = path_of(id);
    return access(path, F_OK) == 0;
}

static int32_t read_profile(const char *id, struct profile *profile, thaw_error *error)
{
    AUTO_FREE char *path = path_of(id);
    json_error_t problem;
    json_auto_t *json = json_load_file(path, 0, &problem);
    int version;
    if (json && number_of(json, "version", 0) > FORMAT_VERSION)
        return fail(error, THAW_E_INCOMPATIBLE, "%s is from a later thaw", path);
    if (!json ||
        json_unpack_ex(json, &problem, 0, LAYOUT, "version", &version, MEMBERS(&(*profile))))
        return fail(error, THAW_E_CORRUPT, "%s is damaged: %s", path, problem.text);
    if (!json_is_string(profile->template) || !json_is_object(profile->network) ||
        !json_is_object(profile->contexts) || json_object_get(profile->network, "rules"))
        return fail(error, THAW_E_CORRUPT, "%s is damaged", path);
    /* The first release wrote neither. */
    profile->defaults = json_incref(json_object_get(json, "defaults"));
    profile->is_awake = json_is_true(json_object_get(json, "is_awake"));
    return THAW_OK;
}

static int32_t load(const char *id, record_adder *add, thaw_error *error)
{
    thaw_entry entry = {.size = sizeof entry};
    if (thaw_store_stat(server.store, stored_name(id).text, &entry, error) == THAW_E_NOT_FOUND) {
        profile_remove(id);
        return THAW_OK;
    }
    AUTO_PROFILE struct profile profile = {0};
    TRY(read_profile(id, &profile, error));
    return add(id, &profile, error);
}

int32_t profiles_load(record_adder *add, thaw_error *error)
{
    DIR *folder = opendir(server.folder);
    if (!folder)
        return fail_system(error, "cannot list %s", server.folder);
    for (struct dirent *file; (file = readdir(folder));) {
        char id[ID_LENGTH + 1] = "";
        if (strcspn(file->d_name, ".") != ID_LENGTH || strcmp(file->d_name + ID_LENGTH, SUFFIX))
            continue;
        memcpy(id, file->d_name, ID_LENGTH);
        if (load(id, add, error) != THAW_OK)
            server_notice("sandbox %s is kept, but not served: %s", id, error->message);
    }
    closedir(folder);
    return THAW_OK;
}
