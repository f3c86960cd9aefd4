/* The code interpreter's contexts. The guest starts each one's interpreter with its first cell. */
#include "tools/server/request.h"

#define DEFAULT_CONTEXT "default"
#define CONTEXTS_MAX 64

/* A context's id starts with its language's prefix, so that nothing more has to be stored. */
static const struct language {
    const char *name;
    const char *aliases[2];
    const char *prefix;
    const char *check; /* a script that fails if the image lacks it */
} languages[] = {
    {"bash", {"sh", "shell"}, "bash-", NULL},
    {"javascript", {"js", "node"}, "javascript-", "command -v node"},
    {"python", {"py", "python3"}, "", NULL},
};

static int32_t asked_language(const struct request *request, const struct language **found,
                              thaw_error *error)
{
    const char *name = text_of(request->body, "language") ?: "python";
    for (*found = languages; *found < languages + COUNT_OF(languages); ++*found) {
        if (!strcasecmp(name, (*found)->name) || !strcasecmp(name, (*found)->aliases[0]) ||
            !strcasecmp(name, (*found)->aliases[1]))
            return THAW_OK;
    }
    return fail_invalid(error, "thaw runs only Python, bash and JavaScript, not %s; use a command",
                        name);
}

static const struct language *language_of(const char *id)
{
    const struct language *language = languages;
    while (!starts_with(id, language->prefix))
        language++;
    return language;
}

static json_t *contexts_of(const struct request *request)
{
    pthread_mutex_lock(&fleet.lock);
    json_t *contexts = json_incref(request->record->profile.contexts);
    pthread_mutex_unlock(&fleet.lock);
    return contexts;
}

int32_t find_context(const struct request *request, const char *id, thaw_eval_options *options,
                     char **workdir, thaw_error *error)
{
    json_auto_t *contexts = contexts_of(request);
    const struct language *language = id ? language_of(id) : NULL;
    if (!language)
        TRY(asked_language(request, &language, error));
    options->language = language->name;
    if (!id || strcmp(id + strlen(language->prefix), DEFAULT_CONTEXT) == 0) {
        /* Python's is the library's default one, which a template has ready. */
        options->context = *language->prefix ? language->prefix : NULL;
        return THAW_OK;
    }
    options->context = id;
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
    return json_pack("{s:s, s:s, s:o}", "id", id, "language", language_of(id)->name, "cwd",
                     json_from_text(directory));
}

int32_t create_context(struct request *request, thaw_error *error)
{
    AUTO_FREE char *directory = NULL;
    const struct language *language;
    TRY(asked_language(request, &language, error));
    TRY(resolve_path(request, text_of(request->body, "cwd"), &directory, error));
    TRY(check_is_directory(request, directory, NULL, error));
    char unique[ID_LENGTH + 1];
    make_id(unique);
    AUTO_FREE char *id = formatted("%s%s", language->prefix, unique);
    request->reply = describe(id, directory);
    return set_context(request->record, id, directory, error);
}

static bool has_language(const struct request *request, const struct language *language)
{
    AUTO_FREE char *output = NULL;
    const char *argv[] = {"/bin/sh", "-c", language->check, NULL};
    return !language->check || ask_guest(request->sandbox, argv, &output, NULL) == THAW_OK;
}

int32_t list_contexts(struct request *request, thaw_error *error)
{
    (void)error;
    json_auto_t *contexts = contexts_of(request);
    const char *id;
    json_t *directory;
    const char *workdir = request->workdir ?: request->has_e2b_user ? E2B_HOME : ".";
    request->reply = json_array();
    for (size_t i = COUNT_OF(languages); i-- > 0;) {
        AUTO_FREE char *own = formatted("%s" DEFAULT_CONTEXT, languages[i].prefix);
        if (has_language(request, &languages[i]))
            json_array_append_new(request->reply, describe(own, workdir));
    }
    json_object_foreach (contexts, id, directory)
        json_array_append_new(request->reply, describe(id, json_string_value(directory)));
    return THAW_OK;
}

int32_t restart_context(struct request *request, thaw_error *error)
{
    thaw_eval_options found;
    AUTO_FREE char *workdir = NULL;
    TRY(find_context(request, request->segment, &found, &workdir, error));
    int32_t status = thaw_eval_forget(request->sandbox, found.context, GUEST_TIMEOUT_MS, error);
    return status == THAW_E_NOT_FOUND ? THAW_OK : status;
}

int32_t remove_context(struct request *request, thaw_error *error)
{
    TRY(restart_context(request, error));
    return set_context(request->record, request->segment, NULL, error);
}
