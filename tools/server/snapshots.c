/* A snapshot's id is its name in the store. A label marks the ones that the server made. */
#include "tools/server/request.h"

struct search {
    const char *sandbox;
    const char *name;
    json_t *found;
};

static bool is_own_snapshot(const char *name)
{
    thaw_entry entry = {.size = sizeof entry};
    json_auto_t *note = snapshot_note(name);
    return note && thaw_store_stat(server.store, name, &entry, NULL) == THAW_OK &&
           entry.kind == THAW_KIND_SNAPSHOT;
}

struct stored_name unique_snapshot_name(void)
{
    char id[ID_LENGTH + 1];
    struct stored_name name;
    make_id(id);
    snprintf(name.text, sizeof name.text, "snapshot-%s", id);
    return name;
}

static json_t *describe(const char *name)
{
    return json_pack("{s:s, s:[s]}", "snapshotID", name, "names", name);
}

static int32_t remove_snapshot(const char *name, thaw_error *error)
{
    TRY(thaw_store_remove(server.store, name, GUEST_TIMEOUT_MS, error));
    spares_forget(name);
    return THAW_OK;
}

/* The store cannot rename, so a spare is taken first. The second costs little more. */
static int32_t replace_snapshot(thaw_sandbox *sandbox, const char *name, thaw_error *error)
{
    struct stored_name spare = unique_snapshot_name();
    TRY(thaw_sandbox_snapshot(sandbox, spare.text, SAVE_TIMEOUT_MS, error));
    TRY(remove_snapshot(name, error));
    TRY(thaw_sandbox_snapshot(sandbox, name, SAVE_TIMEOUT_MS, error));
    return remove_snapshot(spare.text, error);
}

int32_t snapshot_check_name(const char *name, thaw_error *error)
{
    thaw_entry entry = {.size = sizeof entry};
    if (template_is_default(name) || strcmp(name, DEFAULT_IMAGE) == 0)
        return fail(error, THAW_E_EXISTS, "'%s' names the default template", name);
    int32_t status = thaw_store_stat(server.store, name, &entry, error);
    if (status == THAW_OK && !is_own_snapshot(name))
        return fail(error, THAW_E_EXISTS, "the name '%s' is taken by the operator", name);
    return status == THAW_E_NOT_FOUND ? THAW_OK : status;
}

int32_t snapshot_store(thaw_sandbox *sandbox, const char *name, const json_t *note,
                       thaw_error *error)
{
    AUTO_FREE char *label = allocated(json_dumps(note, JSON_COMPACT));
    TRY(thaw_sandbox_set_label(sandbox, NOTE_LABEL, label, error));
    int32_t status = is_own_snapshot(name)
                         ? replace_snapshot(sandbox, name, error)
                         : thaw_sandbox_snapshot(sandbox, name, SAVE_TIMEOUT_MS, error);
    thaw_sandbox_set_label(sandbox, NOTE_LABEL, NULL, NULL);
    return status;
}

int32_t create_snapshot(struct request *request, thaw_error *error)
{
    static const struct field fields[] = {
        {.name = "name", FIELD_TEXT},
        {.name = "memory", FIELD_ONLY_TRUE},
        {0},
    };
    TRY(check_fields(request->body, fields, error));
    struct stored_name name = unique_snapshot_name();
    if (text_of(request->body, "name"))
        TRY(template_stored_name(text_of(request->body, "name"), &name, error));
    TRY(snapshot_check_name(name.text, error));

    const struct profile *profile = &request->record->profile;
    TRY(record_enter(request->record, &request->machine, error));
    json_auto_t *note = json_pack("{s:i, s:s, s:b, s:O, s:O*}", "version", NOTE_VERSION, "sandbox",
                                  request->record->id, "has_e2b_user", profile->has_e2b_user,
                                  "contexts", profile->contexts, "defaults", profile->defaults);
    request->reply = describe(name.text);
    return snapshot_store(request->machine->sandbox, name.text, note, error);
}

static void consider(void *context, const thaw_entry *entry)
{
    const struct search *search = context;
    if (entry->kind != THAW_KIND_SNAPSHOT || (search->name && strcmp(search->name, entry->name)))
        return;
    json_auto_t *note = snapshot_note(entry->name);
    /* A built template has a note too, but no sandbox. */
    if (!text_of(note, "sandbox") ||
        (search->sandbox && strcmp(search->sandbox, text_of(note, "sandbox"))))
        return;
    AUTO_FREE char *key = formatted("%020lld-%s", (long long)entry->saved_at, entry->name);
    json_object_set_new(search->found, key, describe(entry->name));
}

int32_t list_snapshots(struct request *request, thaw_error *error)
{
    json_auto_t *found = allocated(json_object());
    struct search search = {request_query(request, "sandboxID"), request_query(request, "name"),
                            found};
    TRY(thaw_store_list(server.store, consider, &search, error));
    return reply_with_page(request, found, false, error);
}

/* The operator's own images and snapshots are out of a client's reach. */
int32_t delete_snapshot(struct request *request, thaw_error *error)
{
    struct stored_name name;
    if (template_stored_name(request->segment, &name, NULL) != THAW_OK ||
        !is_own_snapshot(name.text))
        return fail(error, THAW_E_NOT_FOUND, "this server made no snapshot named '%s'",
                    request->segment);
    return remove_snapshot(name.text, error);
}
