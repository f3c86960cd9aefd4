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

static json_t *describe(const char *name)
{
    return json_pack("{s:s, s:[s]}", "snapshotID", name, "names", name);
}

static int32_t remove_snapshot(const char *name, thaw_error *error)
{
    TRY(thaw_store_remove(server.store, name, GUEST_TIMEOUT_MS, error));
    template_forget(name);
    return THAW_OK;
}

/* The store cannot rename, so a spare is taken first. The second costs little more. */
static int32_t replace_snapshot(thaw_sandbox *sandbox, const char *name, const char *spare,
                                thaw_error *error)
{
    TRY(thaw_sandbox_snapshot(sandbox, spare, SAVE_TIMEOUT_MS, error));
    TRY(remove_snapshot(name, error));
    TRY(thaw_sandbox_snapshot(sandbox, name, SAVE_TIMEOUT_MS, error));
    return remove_snapshot(spare, error);
}

int32_t create_snapshot(struct request *request, thaw_error *error)
{
    static const struct field fields[] = {
        {.name = "name", FIELD_TEXT},
        {.name = "memory", FIELD_ONLY_TRUE},
        {0},
    };
    TRY(check_fields(request->body, fields, error));
    char id[ID_LENGTH + 1];
    make_id(id);
    AUTO_FREE char *unique = formatted("snapshot-%s", id);
    const char *name = text_of(request->body, "name") ?: unique;
    if (template_is_default(name))
        return fail(error, THAW_E_EXISTS, "'%s' names the default template", name);

    const struct record *record = request->record;
    TRY(record_enter(request->record, &request->machine, error));
    thaw_sandbox *sandbox = request->machine->sandbox;
    json_auto_t *note = json_pack("{s:i, s:s, s:b, s:O}", "version", NOTE_VERSION, "sandbox",
                                  record->id, "has_e2b_user", record->profile.has_e2b_user,
                                  "contexts", record->profile.contexts);
    AUTO_FREE char *label = allocated(json_dumps(note, JSON_COMPACT));
    TRY(thaw_sandbox_set_label(sandbox, NOTE_LABEL, label, error));
    int32_t status = is_own_snapshot(name)
                         ? replace_snapshot(sandbox, name, unique, error)
                         : thaw_sandbox_snapshot(sandbox, name, SAVE_TIMEOUT_MS, error);
    thaw_sandbox_set_label(sandbox, NOTE_LABEL, NULL, NULL);
    request->reply = describe(name);
    return status;
}

static void consider(void *context, const thaw_entry *entry)
{
    const struct search *search = context;
    if (entry->kind != THAW_KIND_SNAPSHOT || (search->name && strcmp(search->name, entry->name)))
        return;
    json_auto_t *note = snapshot_note(entry->name);
    if (!note || (search->sandbox && strcmp(search->sandbox, text_of(note, "sandbox") ?: "")))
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
    if (!is_own_snapshot(request->segment))
        return fail(error, THAW_E_NOT_FOUND, "this server made no snapshot named '%s'",
                    request->segment);
    return remove_snapshot(request->segment, error);
}
