/* What a template's name means. */
#include "tools/server/fleet.h"

#define DEFAULT_TAG "default"

int32_t template_stat(const char *name, thaw_entry *entry, thaw_error *error)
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

int32_t template_stored_name(const char *template, struct stored_name *name, thaw_error *error)
{
    const char *slash = strchr(template, '/');
    const char *own = slash && template[0] != '.' ? slash + 1 : template;
    int length = (int)strcspn(own, ":");
    const char *tag = own[length] && strcmp(own + length + 1, DEFAULT_TAG) ? own + length + 1 : "";
    if (snprintf(name->text, sizeof name->text, "%.*s%s%s", length, own, *tag ? "." : "", tag) >
        THAW_NAME_MAX)
        return fail_invalid(error, "a template's name and tag have at most %d characters",
                            THAW_NAME_MAX);
    return THAW_OK;
}

int32_t template_find(const char *template, char name[THAW_NAME_MAX + 1], struct profile *profile,
                      thaw_error *error)
{
    thaw_entry entry;
    struct stored_name stored;
    if (template_stored_name(template, &stored, NULL) != THAW_OK)
        return fail(error, THAW_E_NOT_FOUND, "the template '%.100s' was not found", template);
    if (template_is_default(stored.text))
        snprintf(stored.text, sizeof stored.text, "%s", server.from);
    TRY(template_stat(stored.text, &entry, error));
    snprintf(name, THAW_NAME_MAX + 1, "%s", stored.text);

    bool is_image = entry.kind == THAW_KIND_IMAGE;
    json_auto_t *note = is_image ? NULL : snapshot_note(name);
    json_t *contexts = json_object_get(note, "contexts");
    profile->contexts = json_is_object(contexts) ? json_incref(contexts) : json_object();
    profile->has_e2b_user =
        strcmp(name, DEFAULT_IMAGE) == 0 || json_is_true(json_object_get(note, "has_e2b_user"));
    profile->defaults = json_incref(json_object_get(note, "defaults"));
    if (is_image) {
        profile->cpus = profile->cpus ?: server.cpus;
        profile->memory_bytes = profile->memory_bytes ?: server.memory_bytes;
        profile->disk_bytes = server.disk_bytes;
    }
    return THAW_OK;
}
