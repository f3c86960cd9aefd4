/* Builds a template in a sandbox, and stores it as a snapshot in which its start command runs. */
#include <poll.h>

#include "tools/server/build.h"

#define E2B_BASE_IMAGE "e2bdev/base"
#define PULLED_PREFIX "e2b-image-"
#define STEPS_MAX 1000
#define READY_TIMEOUT_MS (10L * 60 * MS_PER_SECOND)
#define READY_INTERVAL_MS 250

/* What a build starts from. */
struct base {
    char name[THAW_NAME_MAX + 1];
    struct profile profile;
    bool is_snapshot;
    json_t *note;
};

int32_t build_check_recipe(const json_t *recipe, thaw_error *error)
{
    static const struct field fields[] = {
        {.name = "fromImage", FIELD_TEXT},
        {.name = "fromTemplate", FIELD_TEXT},
        {.name = "force", FIELD_SWITCH},
        {.name = "steps", FIELD_LIST},
        {.name = "startCmd", FIELD_TEXT},
        {.name = "readyCmd", FIELD_TEXT},
        {0},
    };
    const json_t *steps = json_object_get(recipe, "steps");
    TRY(check_fields(recipe, fields, error));
    if (!text_of(recipe, "fromImage") == !text_of(recipe, "fromTemplate"))
        return fail_invalid(error, "a template starts from either an image or a template");
    if (json_array_size(steps) > STEPS_MAX)
        return fail(error, THAW_E_LIMIT, "a template has at most %d steps", STEPS_MAX);
    for (size_t i = 0; i < json_array_size(steps); i++)
        TRY(error_prefix(error, build_check_step(json_array_get(steps, i), error), "step %zu",
                         i + 1));
    return THAW_OK;
}

/* A pulled image is kept for later builds. The prefix keeps a client away from the host's files. */
static int32_t pull(struct build *build, const char *reference, struct stored_name *name,
                    thaw_error *error)
{
    thaw_entry entry = {.size = sizeof entry};
    AUTO_FREE char *source = formatted("docker://%s", reference);
    snprintf(name->text, sizeof name->text, PULLED_PREFIX "%.*s", ID_LENGTH,
             keyed_digest("image", reference).text);
    if (!server.has_network)
        return fail_invalid(error, "this server pulls no image (--no-network); "
                                   "start from a template, or from the base image");
    if (json_is_true(json_object_get(build->recipe, "force")))
        thaw_store_remove(server.store, name->text, GUEST_TIMEOUT_MS, NULL);
    if (thaw_store_stat(server.store, name->text, &entry, NULL) == THAW_OK)
        return THAW_OK;
    build_log(build, "pulling %s", reference);
    int32_t status = thaw_image_add(server.store, name->text, source, NULL, error);
    return status == THAW_E_EXISTS ? THAW_OK : status;
}

static int32_t find_base(struct build *build, struct base *base, thaw_error *error)
{
    struct stored_name pulled;
    const char *image = text_of(build->recipe, "fromImage");
    const char *template = text_of(build->recipe, "fromTemplate") ?: "base";
    build_log(build, "FROM %s", image ?: template);
    if (image && strcmp(image, E2B_BASE_IMAGE) != 0 &&
        strcmp(image, E2B_BASE_IMAGE ":latest") != 0) {
        TRY(pull(build, image, &pulled, error));
        template = pulled.text;
    }
    thaw_entry entry;
    TRY(template_find(template, base->name, &base->profile, error));
    TRY(template_stat(base->name, &entry, error));
    base->is_snapshot = entry.kind == THAW_KIND_SNAPSHOT;
    base->note = base->is_snapshot ? snapshot_note(base->name) : NULL;
    build->disk_bytes = MAX(build->disk_bytes, (json_int_t)entry.disk_bytes);
    return THAW_OK;
}

/* With the network that a client's sandbox gets by default. */
static int32_t start_sandbox(thaw_sandbox_options options, thaw_sandbox **sandbox,
                             thaw_error *error)
{
    json_auto_t *network = NULL;
    TRY(network_read(NULL, NULL, &network, error));
    AUTO_PLAN struct network_plan plan = network_plan(network);
    options.size = sizeof options;
    options.network = &plan.options;
    options.required_jail = server.required_jail;
    return thaw_sandbox_create(server.store, &options, sandbox, error);
}

static int32_t open_workbench(struct workbench *bench, const struct base *base, thaw_error *error)
{
    const struct build *build = bench->build;
    const char *workdir = text_of(base->profile.defaults, "workdir");
    bench->user = allocated(strdup(profile_user(&base->profile) ?: E2B_USER));
    bench->workdir = workdir ? allocated(strdup(workdir)) : NULL;
    /* A boot leaves a snapshot's processes behind, and lets the machine be another. */
    thaw_sandbox_options options = {.flags = base->is_snapshot ? THAW_SANDBOX_COLD : 0,
                                    .from = base->name,
                                    .cpus = (uint32_t)build->cpus,
                                    .memory_bytes = (uint64_t)build->memory_bytes,
                                    .disk_bytes = (uint64_t)build->disk_bytes,
                                    .user = base->profile.has_e2b_user ? NULL : "0"};
    TRY(start_sandbox(options, &bench->sandbox, error));
    return base->profile.has_e2b_user
               ? THAW_OK
               : build_call(bench, (const char *[]){"provision", NULL}, error);
}

/* A sandbox gets its defaults when it starts, so the work goes on in a clone that has them. */
static int32_t adopt_defaults(struct workbench *bench, const char *workdir, thaw_error *error)
{
    json_auto_t *variables = NULL;
    struct stored_name between = unique_snapshot_name();
    TRY(read_variables(bench->variables, &variables, error));
    AUTO_FREE const char **env = string_list(variables);
    TRY(thaw_sandbox_snapshot(bench->sandbox, between.text, SAVE_TIMEOUT_MS, error));
    thaw_sandbox_destroy(TAKE_POINTER(bench->sandbox));
    thaw_sandbox_options options = {.from = between.text, .env = env, .workdir = workdir};
    int32_t status = start_sandbox(options, &bench->sandbox, error);
    thaw_store_remove(server.store, between.text, GUEST_TIMEOUT_MS, NULL);
    return status;
}

/* `start` may be NULL. One that has ended well is no failure, as it may have left a daemon. */
static int32_t wait_until_ready(struct workbench *bench, thaw_process *start, const char *ready,
                                thaw_error *error)
{
    deadline_t deadline = deadline_after_ms(READY_TIMEOUT_MS);
    for (bool is_ready = false; !is_ready;) {
        thaw_process *check;
        TRY(build_start_command(bench, ready, bench->user, 0, &check, error));
        int32_t status = build_follow(bench, check, MAX(deadline_left_ms(deadline), 1), error);
        thaw_process_close(check);
        if (status != THAW_E_INVALID)
            TRY(error_prefix(error, status, "the ready command '%.500s' failed", ready));
        is_ready = status == THAW_OK;
        status = start ? build_follow(bench, start, READY_INTERVAL_MS, error) : THAW_E_TIMEOUT;
        if (status != THAW_E_TIMEOUT)
            TRY(error_prefix(error, status, "the start command failed"));
        if (!start && !is_ready)
            poll(NULL, 0, READY_INTERVAL_MS);
        if (!is_ready && deadline_left_ms(deadline) == 0)
            return fail_invalid(error, "the ready command '%.500s' never succeeded", ready);
        start = status == THAW_OK ? NULL : start;
    }
    return THAW_OK;
}

static int32_t run_start_command(struct workbench *bench, const json_t *commands, thaw_error *error)
{
    const char *start = text_of(commands, "startCmd"), *ready = text_of(commands, "readyCmd");
    thaw_process *process = NULL;
    if (!start && !ready)
        return THAW_OK;
    if (start)
        TRY(build_start_command(bench, start, bench->user, THAW_EXEC_BACKGROUND, &process, error));
    build_log(bench->build, "waiting until it is ready");
    int32_t status = wait_until_ready(bench, process, ready ?: "true", error);
    thaw_process_close(process);
    return status;
}

static int32_t finalize(struct workbench *bench, const struct base *base, thaw_error *error)
{
    const json_t *recipe = bench->build->recipe;
    const json_t *commands =
        text_of(recipe, "startCmd") || text_of(recipe, "readyCmd") ? recipe : base->note;
    AUTO_FREE char *workdir = NULL;
    TRY(build_find_workdir(bench, bench->user, &workdir, error));
    TRY(adopt_defaults(bench, workdir, error));
    TRY(run_start_command(bench, commands, error));
    bool is_at_home = !bench->workdir && strcmp(bench->user, E2B_USER) == 0;
    json_auto_t *note = json_pack(
        "{s:i, s:b, s:{s:s, s:o*}, s:s*, s:s*}", "version", NOTE_VERSION, "has_e2b_user", true,
        "defaults", "user", bench->user, "workdir", is_at_home ? NULL : json_from_text(workdir),
        "startCmd", text_of(commands, "startCmd"), "readyCmd", text_of(commands, "readyCmd"));
    size_t index;
    json_t *name;
    json_array_foreach (bench->build->names, index, name) {
        TRY(snapshot_store(bench->sandbox, json_string_value(name), note, error));
        build_log(bench->build, "stored as %s", json_string_value(name));
    }
    return THAW_OK;
}

static int32_t build_all(struct workbench *bench, struct base *base, thaw_error *error)
{
    size_t index;
    json_t *step;
    build_set_step(bench->build, "base");
    TRY(find_base(bench->build, base, error));
    TRY(open_workbench(bench, base, error));
    json_array_foreach (json_object_get(bench->build->recipe, "steps"), index, step) {
        AUTO_FREE char *number = formatted("%zu", index + 1);
        build_set_step(bench->build, number);
        TRY(fleet_check_open(error));
        TRY(build_do_step(bench, step, error));
    }
    build_set_step(bench->build, "finalize");
    return finalize(bench, base, error);
}

void *build_run(void *argument)
{
    struct build *build = argument;
    struct workbench bench = {build, .variables = allocated(json_object())};
    struct base base = {0};
    thaw_error error = {0};
    error.code = build_all(&bench, &base, &error);
    thaw_sandbox_destroy(bench.sandbox);
    json_decref(bench.variables);
    free(bench.user);
    free(bench.workdir);
    profile_release(&base.profile);
    json_decref(base.note);

    log_event("build",
              json_pack("{s:s, s:s}", "build", build->id, "state", error.code ? "error" : "ready"));
    pthread_mutex_lock(&build->lock);
    build->failure = error;
    build->state = error.code ? BUILD_FAILED : BUILD_READY;
    pthread_mutex_unlock(&build->lock);
    return NULL;
}
