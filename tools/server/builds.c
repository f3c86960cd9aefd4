/* The calls that ask for a template's build, start it and follow it. */
#include "tools/server/build.h"
#include "tools/server/request.h"

#define BUILDS_KEPT 64
#define BUILDS_AT_ONCE 4
#define TAGS_MAX 16
#define LOG_PAGE 100

/* Held for the whole of each call, and taken before a build's own. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct build *builds[BUILDS_KEPT]; /* the oldest first */
static size_t count;

static enum build_state state_of(struct build *build)
{
    pthread_mutex_lock(&build->lock);
    enum build_state state = build->state;
    pthread_mutex_unlock(&build->lock);
    return state;
}

/* Forgets the oldest that is not building, if there is no room. */
static void remember(struct build *build)
{
    if (count == BUILDS_KEPT) {
        size_t oldest = 0;
        while (state_of(builds[oldest]) == BUILD_BUILDING)
            oldest++;
        json_decref(builds[oldest]->names);
        json_decref(builds[oldest]->recipe);
        json_decref(builds[oldest]->log);
        free(builds[oldest]);
        for (count--; oldest < count; oldest++)
            builds[oldest] = builds[oldest + 1];
    }
    builds[count++] = build;
}

/* The SDKs read it as a UUID. */
static void make_build_id(char id[BUILD_ID_SIZE])
{
    char first[ID_LENGTH + 1], second[ID_LENGTH + 1];
    make_id(first);
    make_id(second);
    snprintf(id, BUILD_ID_SIZE, "%.8s-%.4s-%.4s-%.4s-%.12s", first, first + 8, first + 12,
             first + 16, second);
}

static int32_t add_name(json_t *names, const char *template, int length, const char *tag,
                        thaw_error *error)
{
    struct stored_name name;
    AUTO_FREE char *tagged = formatted("%.*s:%s", length, template, tag);
    TRY(template_stored_name(tagged, &name, error));
    TRY(snapshot_check_name(name.text, error));
    json_array_append_new(names, json_string(name.text));
    return THAW_OK;
}

static int32_t read_names(const json_t *body, json_t *tags, json_t *names, thaw_error *error)
{
    const char *template = text_of(body, "name") ?: text_of(body, "alias");
    if (!template)
        return fail_invalid(error, "a template needs a name");
    int length = (int)strcspn(template, ":");
    if (template[length])
        json_array_append_new(tags, json_string(template + length + 1));
    json_array_extend(tags, json_object_get(body, "tags"));
    if (json_array_size(tags) == 0)
        json_array_append_new(tags, json_string("default"));
    if (json_array_size(tags) > TAGS_MAX)
        return fail(error, THAW_E_LIMIT, "a build has at most %d tags", TAGS_MAX);
    for (size_t i = 0; i < json_array_size(tags); i++)
        TRY(add_name(names, template, length, json_string_value(json_array_get(tags, i)), error));
    return THAW_OK;
}

int32_t request_build(struct request *request, thaw_error *error)
{
    const struct field fields[] = {
        {.name = "name", FIELD_TEXT},
        {.name = "alias", FIELD_TEXT},
        {.name = "tags", FIELD_TEXT_LIST},
        {.name = "cpuCount", FIELD_NUMBER, 1, server.max_cpus},
        {.name = "memoryMB",
         FIELD_NUMBER,
         MEMORY_MIN_MB,
         server.max_memory_bytes / (json_int_t)MIB},
        {0},
    };
    json_auto_t *tags = allocated(json_array()), *names = allocated(json_array());
    TRY(check_fields(request->body, fields, error));
    TRY(read_names(request->body, tags, names, error));
    struct build *build = allocate(sizeof *build);
    *build = (struct build){
        .names = json_incref(names),
        .cpus = number_of(request->body, "cpuCount", server.cpus),
        .memory_bytes =
            number_of(request->body, "memoryMB", 0) * (json_int_t)MIB ?: server.memory_bytes,
        .disk_bytes = server.disk_bytes,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .log = allocated(json_array()),
    };
    make_build_id(build->id);
    request->reply = json_pack("{s:O, s:s, s:b, s:O, s:O, s:O}", "templateID",
                               json_array_get(names, 0), "buildID", build->id, "public", false,
                               "names", names, "aliases", names, "tags", tags);
    pthread_mutex_lock(&lock);
    remember(build);
    pthread_mutex_unlock(&lock);
    return THAW_OK;
}

typedef int32_t build_handler(struct request *request, struct build *build, thaw_error *error);

static int32_t with_build(struct request *request, build_handler *handle, thaw_error *error)
{
    pthread_mutex_lock(&lock);
    size_t found = 0;
    while (found < count && strcmp(builds[found]->id, request->segment) != 0)
        found++;
    int32_t status = found < count ? handle(request, builds[found], error)
                                   : fail(error, THAW_E_NOT_FOUND,
                                          "the build %s was not found; a restart forgets builds",
                                          request->segment);
    pthread_mutex_unlock(&lock);
    return status;
}

static int32_t start(struct request *request, struct build *build, thaw_error *error)
{
    size_t building = 0;
    for (size_t i = 0; i < count; i++)
        building += state_of(builds[i]) == BUILD_BUILDING;
    if (state_of(build) != BUILD_WAITING)
        return fail_invalid(error, "the build has been started already");
    if (building >= BUILDS_AT_ONCE)
        return fail(error, SERVER_E_FULL, "the server runs %d builds at a time", BUILDS_AT_ONCE);
    json_decref(build->recipe);
    build->recipe = json_incref(request->body);
    build->state = BUILD_BUILDING;
    log_event("build", json_pack("{s:s, s:s, s:O}", "build", build->id, "state", "building",
                                 "templates", build->names));
    int32_t status = start_detached(build_run, build, error);
    if (status != THAW_OK)
        build->state = BUILD_WAITING;
    request->reply = allocated(json_object());
    return status;
}

int32_t start_build(struct request *request, thaw_error *error)
{
    TRY(fleet_check_open(error));
    TRY(build_check_recipe(request->body, error));
    return with_build(request, start, error);
}

static int32_t report(struct request *request, struct build *build, thaw_error *error)
{
    (void)error;
    static const char *const states[] = {[BUILD_WAITING] = "waiting",
                                         [BUILD_BUILDING] = "building",
                                         [BUILD_READY] = "ready",
                                         [BUILD_FAILED] = "error"};
    size_t first = strtoul(request_query(request, "logsOffset") ?: "0", NULL, DECIMAL);
    json_t *entries = allocated(json_array());
    pthread_mutex_lock(&build->lock);
    for (size_t i = first; i < json_array_size(build->log) && i - first < LOG_PAGE; i++)
        json_array_append(entries, json_array_get(build->log, i));
    request->reply = json_pack("{s:O, s:s, s:s, s:[], s:o}", "templateID",
                               json_array_get(build->names, 0), "buildID", build->id, "status",
                               states[build->state], "logs", "logEntries", entries);
    if (build->state == BUILD_FAILED)
        json_object_set_new(request->reply, "reason",
                            json_pack("{s:o, s:s}", "message",
                                      json_from_text(build->failure.message), "step",
                                      build->step.text));
    pthread_mutex_unlock(&build->lock);
    return THAW_OK;
}

int32_t report_build(struct request *request, thaw_error *error)
{
    return with_build(request, report, error);
}

int32_t find_template(struct request *request, thaw_error *error)
{
    char name[THAW_NAME_MAX + 1];
    AUTO_PROFILE struct profile profile = {0};
    TRY(template_find(request->segment, name, &profile, error));
    request->reply = json_pack("{s:s, s:b}", "templateID", name, "public", false);
    return THAW_OK;
}
