/* Each row's question, and the snapshots from which thaw's own rows start. */
#include <inttypes.h>

#include "base/files.h"
#include "dev/bench/bench.h"
#include "tools/common/probe.h"

#define PROBE_MEMORY (128 * MIB)
#define PAGES_PER_LAYER 16

const struct workload probe_workload = {0};

bool needs_linux(const struct row *row)
{
    return row->workload != &probe_workload;
}

void destroy_sandbox(thaw_sandbox **sandbox)
{
    thaw_sandbox_destroy(*sandbox);
    *sandbox = NULL;
}

struct counts counts_of_sandbox(thaw_sandbox *sandbox)
{
    thaw_usage usage = {.size = sizeof usage};
    thaw_sandbox_usage(sandbox, &usage, NULL);
    return counts_of(usage.monitor_pid);
}

int32_t ask(struct bench *bench, const struct workload *workload, thaw_sandbox *sandbox,
            uint32_t earlier, thaw_error *error)
{
    if (workload == &probe_workload)
        return ask_probe(sandbox, bench->pages, earlier, error);
    return ask_linux(workload, sandbox, error);
}

thaw_sandbox_options cold_options(struct bench *bench, const struct workload *workload,
                                  uint64_t memory_bytes)
{
    static char probe[PATH_MAX];
    thaw_sandbox_options options = {
        .size = sizeof options, .flags = THAW_SANDBOX_COLD, .memory_bytes = memory_bytes};
    if (workload == &probe_workload) {
        snprintf(probe, sizeof probe, "%s/probe", bench->support);
        options.flags |= THAW_SANDBOX_OWN_AGENT;
        options.kernel = probe;
        options.memory_bytes = memory_bytes ? memory_bytes : PROBE_MEMORY;
    }
    return options;
}

bool is_stored(struct bench *bench, const char *name)
{
    thaw_entry entry = {.size = sizeof entry};
    return thaw_store_stat(bench->store, name, &entry, NULL) == THAW_OK;
}

static int32_t store_first_cell(struct bench *bench, const struct workload *workload,
                                const char *name, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    TRY(thaw_sandbox_create(bench->store, NULL, &sandbox, error));
    TRY(ask_first_cell(workload, sandbox, error));
    return thaw_sandbox_snapshot(sandbox, name, PATIENCE_MS, error);
}

/* Linux has its template. The probe's snapshot is taken after its first answer. */
int32_t warm_options(struct bench *bench, const struct workload *workload, uint64_t memory_bytes,
                     thaw_sandbox_options *options, thaw_error *error)
{
    static char name[THAW_NAME_MAX + 1];
    *options = (thaw_sandbox_options){.size = sizeof *options, .memory_bytes = memory_bytes};
    if (workload->first_cell) {
        snprintf(name, sizeof name, "workload-%td", workload - workloads);
        options->from = name;
        return is_stored(bench, name) ? THAW_OK : store_first_cell(bench, workload, name, error);
    }
    if (workload != &probe_workload)
        return THAW_OK;
    snprintf(name, sizeof name, "probe-%" PRIu64, memory_bytes);
    options->from = name;
    if (is_stored(bench, name))
        return THAW_OK;

    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    thaw_sandbox_options cold = cold_options(bench, workload, memory_bytes);
    TRY(thaw_sandbox_create(bench->store, &cold, &sandbox, error));
    TRY(ask(bench, workload, sandbox, 0, error));
    return thaw_sandbox_snapshot(sandbox, name, PATIENCE_MS, error);
}

int32_t warmed_options(struct bench *bench, const struct workload *workload,
                       thaw_sandbox_options *options, thaw_error *error)
{
    static char name[THAW_NAME_MAX + 1];
    thaw_image_options image = {.size = sizeof image, .warm = workload->warm};
    snprintf(name, sizeof name, "warmed-%td", workload - workloads);
    *options = (thaw_sandbox_options){.size = sizeof *options, .from = name};
    return is_stored(bench, name) ? THAW_OK
                                  : thaw_image_add(bench->store, name, "python", &image, error);
}

void forget_profile(struct bench *bench, const char *name)
{
    path_t path;
    unlink(path_format(path, "%s/names/%s/profile", thaw_store_path(bench->store), name));
}

/* Each of the probe's layers is shorter than the last, so that none is hidden. */
static int32_t change_memory(struct bench *bench, const struct workload *workload,
                             thaw_sandbox *sandbox, uint32_t depth, thaw_error *error)
{
    struct probe_reply reply;
    if (workload != &probe_workload)
        return ask(bench, workload, sandbox, depth, error);
    return call_probe(sandbox, bench->pages + (GROWTH - depth) * PAGES_PER_LAYER, &reply, error);
}

int32_t deep_options(struct bench *bench, const struct workload *workload,
                     thaw_sandbox_options *options, thaw_error *error)
{
    static char name[THAW_NAME_MAX + 1];
    const char *guest = workload == &probe_workload ? "probe" : "linux";
    snprintf(name, sizeof name, "%s-depth-%d", guest, GROWTH);
    if (!is_stored(bench, name)) {
        AUTO_DESTROY thaw_sandbox *sandbox = NULL;
        TRY(warm_options(bench, workload, 0, options, error));
        TRY(thaw_sandbox_create(bench->store, options, &sandbox, error));
        for (uint32_t depth = 2; depth <= GROWTH; depth++) {
            snprintf(name, sizeof name, "%s-depth-%u", guest, depth);
            TRY(change_memory(bench, workload, sandbox, depth, error));
            TRY(thaw_sandbox_snapshot(sandbox, name, PATIENCE_MS, error));
        }
    }
    *options = (thaw_sandbox_options){.size = sizeof *options, .from = name};
    return THAW_OK;
}
