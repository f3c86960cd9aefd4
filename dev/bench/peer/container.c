/* runsc and crun, for reference: the same command on the same root, mounted read-only. */
#include <jansson.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "dev/bench/peer/peer.h"

#define ROOT_FOLDER "root"
#define ANSWER_MAX 256

static int32_t run(const char *const *argv, const char *answer, thaw_error *error)
{
    struct peer process = {0};
    char output[ANSWER_MAX] = "";
    size_t length = 0;
    TRY(start_process(&process, argv, error));
    while (await_input(&process, process.console, NULL) == THAW_OK) {
        ssize_t count = read(process.console, output + length, sizeof output - 1 - length);
        if (count <= 0)
            break;
        length += (size_t)count;
    }
    if (await_process(&process) != 0)
        return fail_with_log(argv[0], error);
    return check_answer(output, answer, error);
}

static int32_t write_config(const struct workload *workload, thaw_error *error)
{
    static const char *const fixed =
        "{\"ociVersion\": \"1.0.2\", \"root\": {\"path\": \"" ROOT_FOLDER "\", \"readonly\": true},"
        " \"process\": {\"cwd\": \"/\", \"env\": [\"PATH=/usr/bin\"], \"args\": [],"
        "  \"user\": {\"uid\": 0, \"gid\": 0}, \"noNewPrivileges\": true},"
        " \"mounts\": [{\"destination\": \"/proc\", \"type\": \"proc\", \"source\": \"proc\"},"
        "  {\"destination\": \"/dev\", \"type\": \"tmpfs\", \"source\": \"tmpfs\"}],"
        " \"linux\": {\"namespaces\": [{\"type\": \"pid\"}, {\"type\": \"network\"},"
        "  {\"type\": \"ipc\"}, {\"type\": \"uts\"}, {\"type\": \"mount\"}]}}";
    json_t *config = json_loads(fixed, 0, NULL);
    json_t *words = json_object_get(json_object_get(config, "process"), "args");
    for (const char *const *word = workload->argv; *word; word++)
        json_array_append_new(words, json_string(*word));
    int failure = json_dump_file(config, "config.json", 0);
    json_decref(config);
    return failure ? fail_errno(error, "cannot write config.json") : THAW_OK;
}

int32_t time_container(const struct job *job, bool is_gvisor, double *ms, thaw_error *error)
{
    AUTO_FREE char *mounter = find_program("mount");
    const char *mounting[] = {mounter ?: "mount", "-o", "loop,ro", job->root, ROOT_FOLDER, NULL};
    const char *runsc[] = {
        job->program, "--root=state", "--network=none", "--ignore-cgroups", "run", "bench", NULL};
    const char *crun[] = {job->program, "--root=state", "--cgroup-manager=disabled",
                          "run",        "bench",        NULL};
    mkdir(ROOT_FOLDER, ACCESSPERMS);
    /* The mount goes with this process. */
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0)
        return fail_errno(error, "cannot make a mount namespace");
    TRY(run(mounting, "", error));
    TRY(write_config(job->workload, error));

    /* The first time fills the page cache of the new mount. */
    for (int time = 0; time < 2; time++) {
        double began = clock_now_ms();
        TRY(run(is_gvisor ? runsc : crun, job->workload->answer, error));
        *ms = clock_now_ms() - began;
    }
    return THAW_OK;
}
