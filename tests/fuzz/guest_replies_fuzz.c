/* Each of the library's calls into a guest, with the input as the guest's whole answer. */
#include <string.h>

#include "lib/guest/agent.h"
#include "tests/support/fake_guest.h"
#include "tests/support/fuzz.h"

#define OUTPUT_LIMIT 500

static struct fake_guest guest = {FAKE_GUEST(guest), .hang_up = true,
                                  .defaults.max_output_bytes = OUTPUT_LIMIT};
static thaw_error error;
static volatile size_t touched;

static void touch(const void *data, size_t length)
{
    for (size_t i = 0; i < length; i++)
        touched += ((const uint8_t *)data)[i];
}

static void touch_text(const char *text)
{
    touched += text ? strlen(text) : 0;
}

static void visit_file(void *context, const thaw_file_info *info)
{
    (void)context;
    touched += strlen(info->name) + strlen(info->owner) + strlen(info->group);
    touch_text(info->link_target);
}

static void visit_process(void *context, const thaw_process_info *info)
{
    (void)context;
    touched += strlen(info->argv[0]) + strlen(info->workdir);
    touch_text(info->env[0]);
}

static void run_commands(void)
{
    const char *const argv[] = {"true", NULL};
    thaw_exec_options options = {.size = sizeof options, .argv = argv, .timeout_ms = 1};
    thaw_run_result result = {.size = sizeof result};
    if (thaw_sandbox_run(HANDLE(guest), &options, "in", 2, &result, &error) == THAW_OK) {
        if (result.out_length > OUTPUT_LIMIT || result.status < 0 || result.status > UINT8_MAX)
            abort();
        thaw_free(result.out);
        thaw_free(result.err);
    }
    thaw_process *process = NULL;
    thaw_process_event event = {.size = sizeof event};
    thaw_process_attach(HANDLE(guest), 1, 0, &process, &error);
    while (process && event.type != THAW_PROCESS_ENDED &&
           thaw_process_read(process, 0, &event, &error) == THAW_OK)
        touch(event.data, event.length);
    thaw_process_close(process);
    thaw_process_list(HANDLE(guest), visit_process, NULL, THAW_FOREVER, &error);
}

static void run_cell(void)
{
    thaw_eval_options options = {.size = sizeof options, .code = "1"};
    thaw_eval_event event = {.size = sizeof event};
    thaw_eval *eval = NULL;
    thaw_eval_start(HANDLE(guest), &options, &eval, &error);
    while (event.type != THAW_EVAL_ENDED && thaw_eval_read(eval, 0, &event, &error) == THAW_OK) {
        touch(event.data, event.length);
        touch_text(event.mime);
        touch_text(event.name);
        touch_text(event.message);
    }
    thaw_eval_close(eval);
}

static void use_files(void)
{
    char buffer[7];
    uint64_t length = 1;
    thaw_file *file = NULL;
    thaw_file_open(HANDLE(guest), "f", NULL, &file, &error);
    while (file && length > 0 &&
           thaw_file_read(file, buffer, sizeof buffer, 0, &length, &error) == THAW_OK)
        touch(buffer, length);
    thaw_file_close(file);
    if (thaw_file_create(HANDLE(guest), "f", NULL, &file, &error) == THAW_OK) {
        thaw_file_finish(file, 0, &error);
        thaw_file_write(file, "x", 1, 0, &length, &error);
        thaw_file_close(file);
    }
    thaw_file_stat(HANDLE(guest), "f", NULL, visit_file, NULL, &error);
    thaw_file_list(HANDLE(guest), "f", NULL, visit_file, NULL, &error);

    thaw_watch *watch = NULL;
    thaw_watch_event event = {.size = sizeof event};
    thaw_watch_start(HANDLE(guest), "f", NULL, &watch, &error);
    while (watch && thaw_watch_read(watch, 0, &event, &error) == THAW_OK)
        touched += strlen(event.name);
    thaw_watch_close(watch);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    buffer_add(&guest.script, data, size);
    run_commands();
    run_cell();
    use_files();
    agent_warm_up(&guest.base, DEADLINE_NEVER, &error);
    buffer_free(&guest.script);
    if (guest.base.references != 0)
        abort();
    return 0;
}
