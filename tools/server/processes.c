/* The process service. Every command outlives its request, as in E2B. */
#include <signal.h>

#include "tools/server/login_path.h"
#include "tools/server/shared_command.h"

static const struct field config_fields[] = {
    {.name = "cmd", FIELD_TEXT},
    {.name = "args", FIELD_TEXT_LIST},
    {.name = "envs", FIELD_TEXT_MAP},
    {.name = "cwd", FIELD_TEXT},
    {0},
};

static int32_t read_size(const json_t *body, uint32_t *rows, uint32_t *columns, thaw_error *error)
{
    static const struct field fields[] = {
        {.name = "rows", FIELD_NUMBER, 0, UINT16_MAX},
        {.name = "cols", FIELD_NUMBER, 0, UINT16_MAX},
        {0},
    };
    const json_t *size = json_object_get(json_object_get(body, "pty"), "size");
    *rows = (uint32_t)number_of(size, "rows", 0);
    *columns = (uint32_t)number_of(size, "cols", 0);
    return check_fields(size, fields, error);
}

static int32_t read_pid(const json_t *message, uint32_t *pid, thaw_error *error)
{
    json_int_t number = number_of(json_object_get(message, "process"), "pid", -1);
    if (number < 0 || number > UINT32_MAX)
        return fail_invalid(error, "a process must be chosen by its pid");
    *pid = (uint32_t)number;
    return THAW_OK;
}

int32_t start_command(struct request *request, thaw_error *error)
{
    const json_t *config = json_object_get(request->body, "process");
    TRY(check_fields(config, config_fields, error));
    json_auto_t *words = json_pack("[s]", text_of(config, "cmd") ?: ""), *variables = NULL;
    json_array_extend(words, json_object_get(config, "args"));
    TRY(read_variables(json_object_get(config, "envs"), &variables, error));
    login_path_keep(words, variables);
    AUTO_FREE char *workdir = NULL;
    TRY(resolve_path(request, text_of(config, "cwd"), &workdir, error));

    AUTO_FREE const char **argv = string_list(words);
    AUTO_FREE const char **env = string_list(variables);
    thaw_exec_options options = {.size = sizeof options,
                                 .flags = THAW_EXEC_BACKGROUND,
                                 .argv = argv,
                                 .env = env,
                                 .workdir = strcmp(workdir, ".") == 0 ? NULL : workdir,
                                 .user = request->user,
                                 .timeout_ms = request_timeout_ms(request, 0)};
    if (json_is_object(json_object_get(request->body, "pty")))
        options.flags |= THAW_EXEC_PTY;
    else if (!json_is_false(json_object_get(request->body, "stdin")))
        options.flags |= THAW_EXEC_STDIN;
    TRY(read_size(request->body, &options.rows, &options.columns, error));
    return share_new_command(request, &options, error);
}

static int32_t share_chosen(struct request *request, const json_t *message, bool listens,
                            thaw_error *error)
{
    uint32_t pid;
    TRY(read_pid(message, &pid, error));
    return share_running_command(request, pid, listens, error);
}

int32_t join_command(struct request *request, thaw_error *error)
{
    return share_chosen(request, request->body, true, error);
}

static void add_process(void *list, const thaw_process_info *info)
{
    if (!info->running || !info->argv || !info->argv[0])
        return;
    json_t *args = json_array(), *envs = variables_as_object(info->env);
    for (const char *const *word = info->argv + 1; *word; word++)
        json_array_append_new(args, json_from_text(*word));
    login_path_hide(args, envs);
    json_t *config = json_pack("{s:o, s:o, s:o, s:o}", "cmd", json_from_text(info->argv[0]), "args",
                               args, "envs", envs, "cwd", json_from_text(info->workdir));
    json_array_append_new(list,
                          json_pack("{s:I, s:o}", "pid", (json_int_t)info->pid, "config", config));
}

int32_t list_commands(struct request *request, thaw_error *error)
{
    json_t *list = json_array();
    request->reply = json_pack("{s:o}", "processes", list);
    return thaw_process_list(request->sandbox, add_process, list, GUEST_TIMEOUT_MS, error);
}

static int32_t write_input(struct request *request, const json_t *message, thaw_error *error)
{
    const json_t *input = json_object_get(message, "input");
    AUTO_BUFFER struct buffer bytes = {0};
    TRY(decode_base64(text_of(input, "stdin") ?: text_of(input, "pty") ?: "", &bytes, error));
    return share_write(request, &bytes, error);
}

int32_t send_input(struct request *request, thaw_error *error)
{
    TRY(share_chosen(request, request->body, false, error));
    return write_input(request, request->body, error);
}

static int32_t obey_input_message(struct request *request, const json_t *message, thaw_error *error)
{
    const json_t *data = json_object_get(message, "data");
    if (!request->state)
        return share_chosen(request, json_object_get(message, "start"), false, error);
    return data ? write_input(request, data, error) : THAW_OK;
}

int32_t receive_input_stream(struct request *request, const char *bytes, size_t length,
                             thaw_error *error)
{
    TRY(enter_sandbox(request, error));
    buffer_add(&request->input, bytes, length);
    for (size_t used = 0;;) {
        json_auto_t *message = NULL;
        TRY(take_frame(&request->input, &used, server.max_request_bytes, &message, error));
        if (!message) {
            buffer_consume(&request->input, used);
            return THAW_OK;
        }
        TRY(obey_input_message(request, message, error));
    }
}

int32_t finish_input_stream(struct request *request, thaw_error *error)
{
    if (request->input.length)
        return fail_invalid(error, "the request ends within a Connect frame");
    add_frame(&request->output, FRAME_MESSAGE, json_object());
    return THAW_OK;
}

int32_t close_input(struct request *request, thaw_error *error)
{
    TRY(share_chosen(request, request->body, false, error));
    return share_close_input(request, error);
}

int32_t send_signal(struct request *request, thaw_error *error)
{
    const char *name = text_of(request->body, "signal") ?: "";
    bool kills = strcmp(name, "SIGNAL_SIGKILL") == 0;
    uint32_t pid;
    TRY(read_pid(request->body, &pid, error));
    if (!kills && strcmp(name, "SIGNAL_SIGTERM") != 0)
        return fail_invalid(error, "the signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
    return thaw_process_signal(request->sandbox, pid, kills ? SIGKILL : SIGTERM, GUEST_TIMEOUT_MS,
                               error);
}

int32_t resize_terminal(struct request *request, thaw_error *error)
{
    uint32_t pid, rows, columns;
    TRY(read_pid(request->body, &pid, error));
    TRY(read_size(request->body, &rows, &columns, error));
    return thaw_process_resize(request->sandbox, pid, rows, columns, GUEST_TIMEOUT_MS, error);
}
