/* The code interpreter's contexts. The guest starts each one's Python with its first cell. */
#include "tools/server/request.h"

#define DEFAULT_CONTEXT "default"
#define CONTEXTS_MAX 64

int32_t check_language(const struct request *request, thaw_error *error)
{
    const char *language = text_of(request->body, "language") ?: "python";
    if (strcasecmp(language, "python") != 0)
        return fail_invalid(error, "thaw runs only Python here, not %s; use a command", language);
    return THAW_OK;
}

static json_t *contexts_of(const struct request *request)
{
    pthread_mutex_lock(&fleet.lock);
    json_t *contexts = json_incref(request->record->profile.contexts);
    pthread_mutex_unlock(&fleet.lock);
    return contexts;
}

int32_t find_context(const struct request *request, const char *id, const char **name,
                     char **workdir, thaw_error *error)
{
    json_auto_t *contexts = contexts_of(request);
    *name = id && strcmp(id, DEFAULT_CONTEXT) != 0 ? id : NULL;
    if (!*name)
        return THAW_OK;
    const char *directory = text_of(contexts, id);
    if (!directory)
        return fail(error, THAW_E_NOT_FOUND, "there is no context %s", id);
    *workdir = strcmp(directory, ".") == 0 ? NULL : allocated(strdup(directory));
    return THAW_OK;
}

/* With no `directory`, removes it. */
static int32_t set_context(struct record *record, const char *id, const char *directory,
                           thaw_error *error)
{
    TRY(record_lock(record, error));
    struct profile profile = record->profile;
    json_auto_t *contexts = profile.contexts = allocated(json_copy(profile.contexts));
    if (directory)
        json_object_set_new(contexts, id, json_from_text(directory));
    else
        json_object_del(contexts, id);
    int32_t status =
        json_object_size(contexts) > CONTEXTS_MAX
            ? fail(error, THAW_E_LIMIT, "a sandbox has at most %d contexts", CONTEXTS_MAX)
            : record_update(record, &profile, error);
    record_unlock(record);
    return status;
}

static json_t *describe(const char *id, const char *directory)
{
    return json_pack("{s:s, s:s, s:o}", "id", id, "language", "python", "cwd",
                     json_from_text(directory));
}

int32_t create_context(struct request *request, thaw_error *error)
{
    AUTO_FREE char *directory = NULL;
    TRY(check_language(request, error));
    TRY(resolve_path(request, text_of(request->body, "cwd"), &directory, error));
    TRY(check_is_directory(request, directory, NULL, error));
    char id[ID_LENGTH + 1];
    make_id(id);
    request->reply = describe(id, directory);
    return set_context(request->record, id, directory, error);
}

int32_t list_contexts(struct request *request, thaw_error *error)
{
    (void)error;
    json_auto_t *contexts = contexts_of(request);
    const char *id;
    json_t *directory;
    request->reply =
        json_pack("[o]", describe(DEFAULT_CONTEXT, request->has_e2b_user ? E2B_HOME : "."));
    json_object_foreach (contexts, id, directory)
        json_array_append_new(request->reply, describe(id, json_string_value(directory)));
    return THAW_OK;
}

int32_t restart_context(struct request *request, thaw_error *error)
{
    const char *name;
    AUTO_FREE char *workdir = NULL;
    TRY(find_context(request, request->segment, &name, &workdir, error));
    int32_t status = thaw_eval_forget(request->sandbox, name, GUEST_TIMEOUT_MS, error);
    return status == THAW_E_NOT_FOUND ? THAW_OK : status;
}

int32_t remove_context(struct request *request, thaw_error *error)
{
    TRY(restart_context(request, error));
    return set_context(request->record, request->segment, NULL, error);
}
