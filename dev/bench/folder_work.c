#include "dev/bench/folder_work.h"

#include <inttypes.h>
#include <poll.h>

#include "base/files.h"
#include "dev/bench/questions.h"

/* As between an agent's turns. It outlasts a cache that is good for one second. */
#define PAUSE_MS 2000
#define LARGE_FILE PROJECT_IN_GUEST "/.git/large"
#define DROP_CACHES "sync; echo 3 >/proc/sys/vm/drop_caches"

int32_t time_script(thaw_sandbox *sandbox, const char *script, const char *answer, double *ms,
                    thaw_error *error)
{
    struct workload question = {.argv = (const char *const[]){"sh", "-ec", script, NULL},
                                .answer = answer};
    double began = clock_now_ms();
    TRY(ask_linux(&question, sandbox, error));
    if (ms)
        *ms = clock_now_ms() - began;
    return THAW_OK;
}

static int32_t time_status(thaw_sandbox *sandbox, double figures[FOLDER_FIGURES], thaw_error *error)
{
    const char *answer = "?? " UNTRACKED_FILE "\n";
    path_t script;
    path_format(script, "cd " PROJECT_IN_GUEST "; %s", workloads[PROJECT_FOLDER].script);
    TRY(time_script(sandbox, DROP_CACHES "; git --version >/dev/null", "", NULL, error));
    TRY(time_script(sandbox, script, answer, &figures[FIRST_STATUS_MS], error));
    poll(NULL, 0, PAUSE_MS);
    return time_script(sandbox, script, answer, &figures[SECOND_STATUS_MS], error);
}

static int32_t time_large_file(thaw_sandbox *sandbox, uint64_t bytes,
                               double figures[FOLDER_FIGURES], thaw_error *error)
{
    path_t write, read;
    path_format(write,
                "dd if=/dev/zero of=" LARGE_FILE " bs=1M count=%" PRIu64
                " iflag=count_bytes conv=fsync status=none",
                bytes);
    path_format(read, "dd if=" LARGE_FILE " of=/dev/null bs=1M 2>&1 | grep -c '^%" PRIu64 " bytes'",
                bytes);
    TRY(time_script(sandbox, write, "", &figures[WRITE_MS], error));
    TRY(time_script(sandbox, DROP_CACHES "; dd --version | grep -c ^dd", "1\n", NULL, error));
    TRY(time_script(sandbox, read, "1\n", &figures[READ_MS], error));
    return time_script(sandbox, "rm " LARGE_FILE, "", NULL, error);
}

int32_t time_folder_work(thaw_sandbox *sandbox, uint64_t bytes, double figures[FOLDER_FIGURES],
                         thaw_error *error)
{
    TRY(time_status(sandbox, figures, error));
    /* The first time brings in the memory that a new guest lacks. */
    TRY(time_large_file(sandbox, bytes, figures, error));
    return time_large_file(sandbox, bytes, figures, error);
}
