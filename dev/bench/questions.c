#include "dev/bench/questions.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"

#define VALUE_MAX 256
#define CHUNK_SIZE (1 << 16)
#define TEXT_OF(macro) QUOTED(macro)
#define QUOTED(words) #words

#define WHOLE "bs=1M count=$0 iflag=count_bytes"
#define SERVER(port) "/dev/tcp/" SERVER_ADDRESS "/" TEXT_OF(port)
#define FILL_MEMORY "yes | head -c $0 >/dev/shm/data"
#define WRITE_DISK "exec dd if=/dev/shm/data of=/data bs=1M oflag=direct 2>&1"

#define SHELL(script) ((const char *const[]){"sh", "-ec", script, NULL})
#define RUN_PYTEST                                                                                 \
    "cd $(mktemp -d); printf 'def test_%s(): assert sorted([2, 1]) == [1, 2]\\n' $(seq 20) "       \
    ">test_sort.py; pytest -q | grep -o '20 passed'"
#define COMMIT(file)                                                                               \
    "cd $(mktemp -d); git init -q; touch " file "; git add .; "                                    \
    "git -c user.name=a -c user.email=a@b commit -qm first; git ls-files"
#define INSTALL_WHEEL                                                                              \
    "cd $(mktemp -d); pip install -q --no-index --no-compile --target . "                          \
    "/usr/share/python-wheels/setuptools-*.whl; ls -d setuptools"

const struct workload workloads[WORKLOAD_COUNT] = {
    [ASK_TRUE] = {.argv = (const char *const[]){"true", NULL}, .answer = ""},
    [ASK_PYTHON] = {.argv = (const char *const[]){"python3", "-c", "print(6 * 7)", NULL},
                    .answer = "42\n"},
    [ASK_NUMPY] = {.cell = "import numpy; int(numpy.arange(7).sum() * 2)", .answer = "42"},
    [ASK_DICTS] = {.first_cell = "rows = [{'id': i, 'name': str(i), 'score': i / 2} "
                                 "for i in range(200_000)]",
                   .cell = "sum(row['id'] + len(row['name']) for row in rows)",
                   .answer = "20000988890"},
    [ASK_FILL] = {.cell = "len(b'x' * (200 << 20)) >> 20", .answer = "200"},
    [ASK_PANDAS] = {.argv =
                        SHELL("python3 -c 'import pandas; print(pandas.Series([6, 7]).prod())'"),
                    .warm = SHELL("python3 -c 'import pandas'"),
                    .answer = "42\n"},
    [ASK_PYTEST] = {.argv = SHELL(RUN_PYTEST), .answer = "20 passed\n"},
    [ASK_PIP] = {.argv = SHELL(INSTALL_WHEEL), .answer = "setuptools\n"},
    [ASK_GIT] = {.argv = SHELL(COMMIT("work")), .warm = SHELL(COMMIT("other")), .answer = "work\n"},
    [ASK_TURNS] = {.cell = "turn = globals().get('turn', 0) + 1; turn"},
    [VSOCK_IN] = {.script = "exec dd of=/dev/null bs=1M 2>&1", .reads_input = true},
    [VSOCK_OUT] = {.script = "exec dd if=/dev/zero status=none " WHOLE, .prints_data = true},
    [DISK_WRITE] = {.script = WRITE_DISK, .setup = FILL_MEMORY},
    [DISK_READ] = {.script = "exec dd if=/data of=/dev/null bs=1M iflag=direct 2>&1",
                   .setup = FILL_MEMORY "; " WRITE_DISK},
    [NETWORK_IN] = {.script = "exec dd of=/dev/null bs=1M 2>&1 <" SERVER(SOURCE_PORT),
                    .needs_network = true},
    [NETWORK_OUT] = {.script = "exec 3<>" SERVER(
                         SINK_PORT) "; dd if=/dev/zero status=none " WHOLE
                                    " >&3; read -r count <&3; printf '\\n%s bytes' $count",
                     .needs_network = true},
    [PROJECT_FOLDER] = {.script = "exec git --no-optional-locks status --porcelain"},
};

int32_t check_answer(const char *found, const char *expected, thaw_error *error)
{
    if (strcmp(found, expected) != 0)
        return fail(error, THAW_E_PROTOCOL, "the answer was '%s', not '%s'", found, expected);
    return THAW_OK;
}

static int32_t ask_command(const struct workload *workload, thaw_sandbox *sandbox,
                           thaw_error *error)
{
    thaw_exec_options options = {
        .size = sizeof options, .argv = workload->argv, .timeout_ms = PATIENCE_MS};
    thaw_run_result result = {.size = sizeof result};
    TRY(thaw_sandbox_run(sandbox, &options, NULL, 0, &result, error));
    int32_t status = result.status == 0
                         ? check_answer(result.out, workload->answer, error)
                         : fail(error, THAW_E_PROTOCOL, "%s ended with status %d: %s",
                                workload->argv[0], result.status, result.err);
    thaw_free(result.out);
    thaw_free(result.err);
    return status;
}

static int32_t ask_interpreter(const struct workload *workload, thaw_sandbox *sandbox,
                               thaw_error *error)
{
    thaw_eval_options options = {
        .size = sizeof options, .code = workload->cell, .timeout_ms = PATIENCE_MS};
    thaw_eval_event event = {.size = sizeof event};
    thaw_eval *eval;
    char value[VALUE_MAX] = "";
    int32_t status;
    TRY(thaw_eval_start(sandbox, &options, &eval, error));
    while ((status = thaw_eval_read(eval, THAW_FOREVER, &event, error)) == THAW_OK &&
           event.type != THAW_EVAL_ENDED) {
        if (event.type == THAW_EVAL_VALUE || event.type == THAW_EVAL_EXCEPTION)
            snprintf(value, sizeof value, "%.*s", (int)event.length, (const char *)event.data);
    }
    thaw_eval_close(eval);
    TRY(status);
    return check_answer(value, workload->answer, error);
}

int32_t ask_linux(const struct workload *workload, thaw_sandbox *sandbox, thaw_error *error)
{
    return (workload->cell ? ask_interpreter : ask_command)(workload, sandbox, error);
}

int32_t ask_first_cell(const struct workload *workload, thaw_sandbox *sandbox, thaw_error *error)
{
    struct workload first = {.cell = workload->first_cell, .answer = ""};
    return first.cell ? ask_interpreter(&first, sandbox, error) : THAW_OK;
}

/* The count in the answer shows that the interpreter has kept its state. */
int32_t ask_turn(thaw_sandbox *sandbox, int earlier_turns, thaw_error *error)
{
    char answer[NUMBER_SIZE];
    snprintf(answer, sizeof answer, "%d", earlier_turns + 1);
    struct workload turn = {.cell = workloads[ASK_TURNS].cell, .answer = answer};
    return ask_interpreter(&turn, sandbox, error);
}

struct output {
    char start[VALUE_MAX];
    uint64_t length;
};

/* The scripts that read say nothing until their input has ended. */
static int32_t feed(thaw_process *process, uint64_t bytes, thaw_error *error)
{
    static char chunk[CHUNK_SIZE];
    for (uint64_t written; bytes > 0; bytes -= written)
        TRY(thaw_process_write(process, chunk, bytes < sizeof chunk ? bytes : sizeof chunk,
                               PATIENCE_MS, &written, error));
    return thaw_process_close_stdin(process, PATIENCE_MS, error);
}

static int32_t drain(thaw_process *process, struct output *output, thaw_error *error)
{
    thaw_process_event event = {.size = sizeof event};
    while (event.type != THAW_PROCESS_ENDED) {
        TRY(thaw_process_read(process, PATIENCE_MS, &event, error));
        if (output->length < sizeof output->start && event.length > 0)
            snprintf(output->start + output->length, sizeof output->start - output->length, "%.*s",
                     (int)event.length, (const char *)event.data);
        output->length += event.length;
    }
    if (event.status != 0)
        return fail(error, THAW_E_PROTOCOL, "the transfer ended with status %d: %s", event.status,
                    output->start);
    return THAW_OK;
}

static int32_t run_script(thaw_sandbox *sandbox, const char *script, bool reads_input,
                          uint64_t bytes, struct output *output, thaw_error *error)
{
    char size[VALUE_MAX];
    snprintf(size, sizeof size, "%" PRIu64, bytes);
    thaw_exec_options options = {.size = sizeof options,
                                 .flags = reads_input ? THAW_EXEC_STDIN : 0,
                                 .argv = (const char *const[]){"bash", "-ec", script, size, NULL}};
    thaw_process *process;
    *output = (struct output){0};
    TRY(thaw_process_start(sandbox, &options, &process, error));
    int32_t status = reads_input ? feed(process, bytes, error) : THAW_OK;
    if (status == THAW_OK)
        status = drain(process, output, error);
    thaw_process_close(process);
    return status;
}

int32_t time_transfer(const struct workload *workload, thaw_sandbox *sandbox, uint64_t bytes,
                      double *ms, thaw_error *error)
{
    struct output output;
    char count[VALUE_MAX];
    snprintf(count, sizeof count, "\n%" PRIu64 " bytes", bytes);
    if (workload->setup)
        TRY(run_script(sandbox, workload->setup, false, bytes, &output, error));
    /* The first time brings in the pages that a restored guest lacks. */
    for (int time = 0; time < 2; time++) {
        double began = clock_now_ms();
        TRY(run_script(sandbox, workload->script, workload->reads_input, bytes, &output, error));
        *ms = clock_now_ms() - began;
        if (workload->prints_data ? output.length != bytes : !strstr(output.start, count))
            return fail(error, THAW_E_PROTOCOL, "the transfer fell short: %s", output.start);
    }
    return THAW_OK;
}
