#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

#include "tools/server/server.h"

struct settings server;

int64_t wall_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * MS_PER_SECOND + now.tv_nsec / NS_PER_MS;
}

const char *http_scheme(void)
{
    return server.tls_key_file ? "https" : "http";
}

struct stored_name stored_name(const char *id)
{
    struct stored_name name;
    snprintf(name.text, sizeof name.text, "e2b-%s", id);
    return name;
}

const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

json_int_t number_of(const json_t *object, const char *key, json_int_t otherwise)
{
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : otherwise;
}

const char **string_list(const json_t *array)
{
    const char **list = allocated(calloc(json_array_size(array) + 1, sizeof *list));
    for (size_t i = 0; i < json_array_size(array); i++)
        list[i] = json_string_value(json_array_get(array, i));
    return list;
}

int32_t read_variables(const json_t *object, json_t **env, thaw_error *error)
{
    const char *name;
    json_t *value;
    *env = allocated(json_array());
    json_object_foreach ((json_t *)object, name, value) {
        if (!*name || strchr(name, '=') || !json_is_string(value))
            return fail_invalid(error, "the variable '%s' needs a name without '=' and a string",
                                name);
        json_array_append_new(*env, json_sprintf("%s=%s", name, json_string_value(value)));
    }
    return THAW_OK;
}

json_t *variables_as_object(const char *const *pairs)
{
    json_t *object = allocated(json_object());
    for (; pairs && *pairs; pairs++) {
        const char *equals = strchr(*pairs, '=');
        if (equals)
            json_object_setn_new(object, *pairs, equals - *pairs, json_from_text(equals + 1));
    }
    return object;
}

static bool sync_and_close(int fd)
{
    bool is_synced = fd >= 0 && fsync(fd) == 0;
    if (fd >= 0)
        close(fd);
    return is_synced;
}

int32_t write_private_file(const char *path, const char *text, thaw_error *error)
{
    AUTO_FREE char *draft = formatted("%s.new", path);
    unlink(draft);
    int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool is_written = fd >= 0 && dprintf(fd, "%s\n", text) > 0;
    if (!sync_and_close(fd) || !is_written || rename(draft, path) != 0 ||
        !sync_and_close(open(dirname(draft), O_RDONLY | O_DIRECTORY | O_CLOEXEC)))
        return fail_system(error, "cannot write %s", path);
    return THAW_OK;
}

int32_t start_detached(void *(*run)(void *), void *argument, thaw_error *error)
{
    pthread_t thread;
    errno = pthread_create(&thread, NULL, run, argument);
    if (errno != 0)
        return fail_system(error, "cannot start a thread");
    pthread_detach(thread);
    return THAW_OK;
}

int32_t ask_guest(thaw_sandbox *sandbox, const char *const *argv, char **output, thaw_error *error)
{
    thaw_exec_options options = {.size = sizeof options,
                                 .argv = argv,
                                 .workdir = "/",
                                 .user = "0",
                                 .timeout_ms = GUEST_TIMEOUT_MS,
                                 .max_output_bytes = MIB};
    thaw_run_result result = {.size = sizeof result};
    TRY(thaw_sandbox_run(sandbox, &options, NULL, 0, &result, error));
    int32_t status = THAW_OK;
    if (result.status == 0)
        *output = allocated(strdup(result.out));
    else
        status = fail(error, THAW_E_SYSTEM, "%s failed in the sandbox, with status %d", argv[0],
                      result.status);
    thaw_free(result.out);
    thaw_free(result.err);
    return status;
}
