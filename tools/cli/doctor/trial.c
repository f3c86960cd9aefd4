/* Proves that guests run: boots the probe, snapshots it, and restores it in a store of its own. */
#include <limits.h>
#include <stdlib.h>

#include "tools/cli/doctor/doctor.h"
#include "tools/common/probe.h"

#define PROBE_MEMORY (64ULL << 20)
#define PROBE_PAGES 16
#define STEP_TIMEOUT_MS 60000
#define SNAPSHOT_NAME "trial"

struct trial {
    thaw_store *store;
    char kernel[PATH_MAX];
    thaw_sandbox *booted;
    thaw_sandbox *restored;
};

static int32_t boot(struct trial *trial, thaw_error *error)
{
    thaw_sandbox_options options = {.size = sizeof options,
                                    .flags = THAW_SANDBOX_OWN_AGENT,
                                    .timeout_ms = STEP_TIMEOUT_MS,
                                    .memory_bytes = PROBE_MEMORY,
                                    .kernel = trial->kernel};
    TRY(thaw_sandbox_create(trial->store, &options, &trial->booted, error));
    return ask_probe(trial->booted, PROBE_PAGES, 0, error);
}

static int32_t snapshot(struct trial *trial, thaw_error *error)
{
    return thaw_sandbox_snapshot(trial->booted, SNAPSHOT_NAME, STEP_TIMEOUT_MS, error);
}

static int32_t restore(struct trial *trial, thaw_error *error)
{
    thaw_sandbox_options options = {
        .size = sizeof options, .from = SNAPSHOT_NAME, .timeout_ms = STEP_TIMEOUT_MS};
    TRY(thaw_sandbox_create(trial->store, &options, &trial->restored, error));
    return ask_probe(trial->restored, PROBE_PAGES, 1, error);
}

static const struct step {
    const char *name;
    const char *key;
    int32_t (*take)(struct trial *trial, thaw_error *error);
} steps[] = {
    {"boot", "boot_ms", boot},
    {"snapshot", "snapshot_ms", snapshot},
    {"restore", "restore_ms", restore},
};

static int32_t take_steps(struct invocation *cli, struct trial *trial, json_t *times,
                          thaw_error *error)
{
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        double began = clock_now_ms();
        int32_t status = steps[i].take(trial, error);
        double ms = clock_now_ms() - began;
        if (status != THAW_OK) {
            show_fact(cli, i ? "" : "test guest", "%-17sfailed", steps[i].name);
            return status;
        }
        show_fact(cli, i ? "" : "test guest", "%-17s%.1f ms", steps[i].name, ms);
        json_object_set_new(times, steps[i].key, json_real(ms));
    }
    return THAW_OK;
}

static int32_t try_in(struct invocation *cli, const char *folder, json_t *times, thaw_error *error)
{
    struct trial trial = {0};
    char *support;
    TRY(thaw_support_dir(&support, error));
    snprintf(trial.kernel, sizeof trial.kernel, "%s/" PROBE_FILE, support);
    thaw_free(support);

    thaw_store_options options = {.size = sizeof options, .path = folder};
    TRY(thaw_store_open(&options, &trial.store, error));
    int32_t status = take_steps(cli, &trial, times, error);
    thaw_sandbox_destroy(trial.booted);
    thaw_sandbox_destroy(trial.restored);
    thaw_store_close(trial.store);
    return status;
}

static int32_t try_in_new_folder(struct invocation *cli, json_t *times, thaw_error *error)
{
    char folder[PATH_MAX];
    const char *parent = scratch_folder();
    snprintf(folder, sizeof folder, "%s/thaw-doctor-XXXXXX", parent);
    if (!mkdtemp(folder))
        return fail_system(error, "cannot make a folder in %s (set TMPDIR to another)", parent);
    int32_t status = try_in(cli, folder, times, error);
    remove_tree(AT_FDCWD, folder);
    return status;
}

void try_probe(struct invocation *cli, const thaw_host_info *host)
{
    if (!host->kvm_accessible) {
        show_fact(cli, "test guest", "not run; 'thaw lab -- thaw doctor' runs it in the lab");
        note_fact(cli, "probe", json_null());
        return;
    }
    thaw_error error;
    json_t *times = json_object();
    bool works = try_in_new_folder(cli, times, &error) == THAW_OK;
    if (!works)
        advise(cli, FAULT, "The test guest failed: %s", error.message);
    json_object_set_new(times, "ok", json_boolean(works));
    note_fact(cli, "probe", times);
}
