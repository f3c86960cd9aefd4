/* The steps of a template: RUN, COPY, ENV, USER and WORKDIR. */
#include <ctype.h>
#include <stdarg.h>

#include "tools/server/build.h"
#include "tools/server/login_path.h"
#include "tools/server/request.h"

#define LOG_BYTES_MAX (4 * MIB)
#define LOG_ENTRY_OVERHEAD 256
#define STEP_TIMEOUT_MS (60L * 60 * MS_PER_SECOND)
#define GUEST_ARCHIVE "/.thaw-copy.tar"
#define GLOB_MARKS "*?[{"
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static const char find_home[] =
    "while IFS=: read -r name _ id _ _ home _; do "
    "case $1 in \"$name\" | \"$id\") printf %s \"$home\"; exit; esac; done </etc/passwd; exit 1";

static const char script[] = {
#include "build_steps.inc"
    0};

void build_set_step(struct build *build, const char *step)
{
    pthread_mutex_lock(&build->lock);
    snprintf(build->step.text, sizeof build->step.text, "%s", step);
    pthread_mutex_unlock(&build->lock);
}

void build_log(struct build *build, const char *format, ...)
{
    char line[THAW_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&build->lock);
    bool has_room = build->log_bytes < LOG_BYTES_MAX;
    build->log_bytes += strlen(line) + LOG_ENTRY_OVERHEAD;
    const char *message = build->log_bytes < LOG_BYTES_MAX ? line : "the log is cut here";
    if (has_room)
        json_array_append_new(build->log,
                              json_pack("{s:o, s:s, s:s, s:o}", "timestamp", json_time(wall_ms()),
                                        "level", "info", "step", build->step.text, "message",
                                        json_from_text(message)));
    pthread_mutex_unlock(&build->lock);
}

/* Logs the whole lines of `text`, and with `all` the rest too. */
static void log_lines(struct build *build, struct buffer *text, bool all)
{
    while (text->length > 0) {
        size_t length = MIN(text->length, THAW_MESSAGE_MAX - 1);
        const uint8_t *end = memchr(text->data, '\n', length);
        if (!end && !all && length == text->length)
            return;
        length = end ? (size_t)(end - text->data) : length;
        build_log(build, "%.*s", (int)length, buffer_text(text));
        buffer_consume(text, length + (end != NULL));
    }
}

int32_t build_follow(struct workbench *bench, thaw_process *process, int64_t timeout_ms,
                     thaw_error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    thaw_process_event event = {.size = sizeof event};
    deadline_t deadline = deadline_after_ms(timeout_ms);
    int32_t status;
    do {
        status = thaw_process_read(process, deadline_left_ms(deadline), &event, error);
        if (status == THAW_OK)
            buffer_add(&text, event.data, event.length);
        if (status == THAW_OK && event.type != THAW_PROCESS_ENDED && timeout_ms > 0 &&
            deadline_left_ms(deadline) == 0)
            status = fail(error, THAW_E_TIMEOUT, "it did not end in time");
        log_lines(bench->build, &text, status != THAW_OK || event.type == THAW_PROCESS_ENDED);
    } while (status == THAW_OK && event.type != THAW_PROCESS_ENDED);
    TRY(status);
    if (event.length > 0)
        return fail_invalid(error, "%.*s", (int)event.length, event.data);
    return event.status == 0 ? THAW_OK : fail_invalid(error, "exit status %d", event.status);
}

static int32_t finish_command(struct workbench *bench, thaw_process *process, thaw_error *error)
{
    int32_t status = build_follow(bench, process, STEP_TIMEOUT_MS, error);
    thaw_process_close(process);
    return status;
}

int32_t build_call(struct workbench *bench, const char *const *words, thaw_error *error)
{
    json_auto_t *all = json_pack("[s, s, s, s]", "/bin/sh", "-c", script, "sh");
    for (; *words; words++)
        json_array_append_new(all, json_from_text(*words));
    AUTO_FREE const char **argv = string_list(all);
    thaw_exec_options options = {.size = sizeof options, .argv = argv, .workdir = "/", .user = "0"};
    thaw_process *process;
    TRY(thaw_process_start(bench->sandbox, &options, &process, error));
    return finish_command(bench, process, error);
}

int32_t build_find_workdir(struct workbench *bench, const char *user, char **path,
                           thaw_error *error)
{
    if (bench->workdir) {
        *path = allocated(strdup(bench->workdir));
        return THAW_OK;
    }
    const char *argv[] = {"/bin/sh", "-c", find_home, "sh", user, NULL};
    int32_t status = ask_guest(bench->sandbox, argv, path, error);
    return status == THAW_E_SYSTEM ? fail_invalid(error, "there is no user '%s'", user) : status;
}

int32_t build_start_command(struct workbench *bench, const char *command, const char *user,
                            uint32_t flags, thaw_process **process, thaw_error *error)
{
    json_auto_t *words = json_pack("[s, s, s, s]", "/bin/bash", "-l", "-c", command);
    json_auto_t *variables = NULL;
    AUTO_FREE char *workdir = NULL;
    TRY(read_variables(bench->variables, &variables, error));
    TRY(build_find_workdir(bench, user, &workdir, error));
    login_path_keep(words, variables);
    AUTO_FREE const char **argv = string_list(words);
    AUTO_FREE const char **env = string_list(variables);
    thaw_exec_options options = {.size = sizeof options,
                                 .flags = flags,
                                 .argv = argv,
                                 .env = env,
                                 .workdir = workdir,
                                 .user = user};
    return thaw_process_start(bench->sandbox, &options, process, error);
}

/* "" where the step has none. */
static const char *argument(const json_t *step, size_t index)
{
    return json_string_value(json_array_get(json_object_get(step, "args"), index)) ?: "";
}

static int32_t run(struct workbench *bench, const json_t *step, thaw_error *error)
{
    thaw_process *process;
    const char *user = *argument(step, 1) ? argument(step, 1) : bench->user;
    int32_t status = build_start_command(bench, argument(step, 0), user, 0, &process, error);
    if (status == THAW_OK)
        status = finish_command(bench, process, error);
    return error_prefix(error, status, "failed to run command '%.500s'", argument(step, 0));
}

static int32_t absolute_path(struct workbench *bench, const char *given, char **path,
                             thaw_error *error)
{
    AUTO_FREE char *workdir = NULL;
    if (*given != '/')
        TRY(build_find_workdir(bench, bench->user, &workdir, error));
    *path = workdir ? join_path(workdir, given) : allocated(strdup(given));
    return THAW_OK;
}

/* The SDK has matched the pattern already, so the folder before it stands for what was found. */
static char *without_pattern(const char *source)
{
    size_t plain = strcspn(source, GLOB_MARKS);
    while (source[plain] && plain > 0 && source[plain] != '/')
        plain--;
    AUTO_FREE char *start = allocated(strndup(source, plain));
    return clean_path(start);
}

static int32_t copy(struct workbench *bench, const json_t *step, thaw_error *error)
{
    AUTO_FREE char *archive = NULL;
    AUTO_FREE char *target = NULL;
    AUTO_FREE char *source = without_pattern(argument(step, 0));
    thaw_file_options as_root = {.size = sizeof as_root, .user = "0"};
    TRY(build_archive_path(text_of(step, "filesHash") ?: "", &archive, error));
    if (access(archive, F_OK) != 0)
        return fail_invalid(error, "the files of '%s' were not uploaded", argument(step, 0));
    TRY(absolute_path(bench, argument(step, 1), &target, error));
    TRY(thaw_copy_in(bench->sandbox, archive, GUEST_ARCHIVE, &as_root, error));
    const char *owner = *argument(step, 2) ? argument(step, 2) : bench->user;
    const char *words[] = {"copy", GUEST_ARCHIVE, source, target, owner, argument(step, 3), NULL};
    return error_prefix(error, build_call(bench, words, error), "failed to copy '%.500s'",
                        argument(step, 0));
}

static int32_t add_value_of(struct workbench *bench, const char *name, struct buffer *text,
                            thaw_error *error)
{
    AUTO_FREE char *script_text = formatted("printf %%s \"$%s\"", name);
    AUTO_FREE char *value = NULL;
    if (!text_of(bench->variables, name))
        TRY(ask_guest(bench->sandbox, (const char *[]){"/bin/sh", "-c", script_text, NULL}, &value,
                      error));
    buffer_add_text(text, value ?: text_of(bench->variables, name));
    return THAW_OK;
}

/* Replaces $NAME and ${NAME}, and leaves all else as it is. */
static int32_t expand(struct workbench *bench, const char *rest, struct buffer *text,
                      thaw_error *error)
{
    while (*rest) {
        bool has_braces = starts_with(rest, "${");
        const char *start = rest + 1 + has_braces;
        size_t length = *rest == '$' && !isdigit((uint8_t)*start) ? strspn(start, NAME_LETTERS) : 0;
        if (length == 0 || (has_braces && start[length] != '}')) {
            buffer_add(text, rest++, 1);
            continue;
        }
        AUTO_FREE char *name = allocated(strndup(start, length));
        TRY(add_value_of(bench, name, text, error));
        rest = start + length + has_braces;
    }
    return THAW_OK;
}

static int32_t set_variables(struct workbench *bench, const json_t *step, thaw_error *error)
{
    for (size_t i = 0; i < json_array_size(json_object_get(step, "args")); i += 2) {
        AUTO_BUFFER struct buffer value = {0};
        TRY(expand(bench, argument(step, i + 1), &value, error));
        json_object_set_new(bench->variables, argument(step, i),
                            json_from_text(buffer_text(&value)));
    }
    return THAW_OK;
}

static int32_t set_user(struct workbench *bench, const json_t *step, thaw_error *error)
{
    const char *words[] = {"add_user", argument(step, 0), argument(step, 1), NULL};
    TRY(error_prefix(error, build_call(bench, words, error), "failed to add the user '%.100s'",
                     argument(step, 0)));
    free(bench->user);
    bench->user = allocated(strdup(argument(step, 0)));
    return THAW_OK;
}

static int32_t set_workdir(struct workbench *bench, const json_t *step, thaw_error *error)
{
    const char *given = argument(step, 0);
    AUTO_FREE char *path = join_path(*given == '/' ? "" : bench->workdir ?: "", given);
    free(bench->workdir);
    bench->workdir = clean_path(path);
    const char *words[] = {"make_directory", bench->workdir, bench->user, NULL};
    return error_prefix(error, build_call(bench, words, error), "failed to make '%.500s'", given);
}

static const struct step_kind {
    const char *type;
    size_t least_arguments;
    int32_t (*carry_out)(struct workbench *bench, const json_t *step, thaw_error *error);
} step_kinds[] = {
    {"RUN", 1, run},
    {"COPY", 2, copy},
    {"ENV", 2, set_variables},
    {"ARG", 2, set_variables},
    {"USER", 1, set_user},
    {"WORKDIR", 1, set_workdir},
    {0},
};

static const struct step_kind *kind_of(const json_t *step)
{
    const struct step_kind *kind = step_kinds;
    while (kind->type && strcasecmp(kind->type, text_of(step, "type") ?: "") != 0)
        kind++;
    return kind;
}

int32_t build_check_step(const json_t *step, thaw_error *error)
{
    static const struct field fields[] = {
        {.name = "type", FIELD_TEXT},
        {.name = "args", FIELD_TEXT_LIST},
        {.name = "filesHash", FIELD_TEXT},
        /* No step is cached, and the last three are the SDK's own business. */
        {.name = "force", FIELD_SWITCH},
        {.name = "forceUpload", FIELD_SWITCH},
        {.name = "resolveSymlinks", FIELD_SWITCH},
        {.name = "gzip", FIELD_SWITCH},
        {0},
    };
    const struct step_kind *kind = kind_of(step);
    TRY(check_fields(step, fields, error));
    if (!kind->type)
        return fail_invalid(error, "a step must be RUN, COPY, ENV, ARG, USER or WORKDIR");
    if (json_array_size(json_object_get(step, "args")) < kind->least_arguments)
        return fail_invalid(error, "%s needs %zu arguments", kind->type, kind->least_arguments);
    return THAW_OK;
}

int32_t build_do_step(struct workbench *bench, const json_t *step, thaw_error *error)
{
    const struct step_kind *kind = kind_of(step);
    build_log(bench->build, "%s %s", kind->type, argument(step, 0));
    return kind->carry_out(bench, step, error);
}
