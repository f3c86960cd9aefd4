/* Finds out whether this host could restore a snapshot, from its state alone. */
#include "lib/host/host.h"
#include "lib/sandbox/sandbox.h"
#include "snapshot/export.h"

static int32_t read_state(struct byte_stream from, struct snapshot *snapshot, thaw_error *error)
{
    AUTO_CLOSE_EXPORT struct export_reader reader = {0};
    struct manifest *manifest = &snapshot->manifest;
    TRY(export_open(&reader, from, manifest, error));
    if (manifest_lacks_memory(manifest))
        return fail(error, THAW_E_CORRUPT, "it holds memory, but no machine");
    for (uint32_t i = 0; i < manifest->volume_count; i++) {
        struct volume *volume = &manifest->volumes[i];
        struct volume blank = {.mode = volume->mode};
        uint64_t size = volume->size;
        volume_close(volume);
        *volume = blank;
        TRY(volume_grow(volume, size, error));
    }
    return snapshot_seal(snapshot, error);
}

/* A monitor loads the state over blank volumes, as for a restore, but is never told to run. */
static int32_t try_state(thaw_store *store, struct byte_stream from, struct snapshot *snapshot,
                         int64_t timeout_ms, thaw_error *error)
{
    TRY(read_state(from, snapshot, error));
    if (!snapshot->manifest.machine)
        return host_check_runs_linux(store->kvm_kind, error);
    thaw_sandbox *sandbox;
    TRY(sandbox_new(store, snapshot, &(struct settings){0}, 0, &sandbox, error));
    int32_t status =
        monitor_call(&sandbox->monitor, REQUEST_REPORT, deadline_after_ms(timeout_ms), error);
    guest_release(&sandbox->guest);
    return status;
}

int32_t thaw_store_check_restore(thaw_store *store, thaw_read_fn read, void *context,
                                 int64_t timeout_ms, thaw_error *error)
{
    if (!read)
        return fail_invalid(error, "the check needs a function to read from");
    struct snapshot *snapshot = snapshot_new();
    if (!snapshot)
        return fail_no_memory(error);
    struct byte_stream from = {.read = read, .context = context};
    int32_t status = try_state(store, from, snapshot, timeout_ms, error);
    snapshot_release(snapshot);
    return error_prefix(error, status, "this host cannot restore it");
}
