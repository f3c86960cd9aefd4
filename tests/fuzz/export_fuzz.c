/* The input as an export file, and as what one holds once unpacked, with the checksums mended. */
#include "snapshot/checksums.h"
#include "snapshot/export.h"
#include "tests/support/fuzz.h"
#include "tests/support/fuzz_input.h"
#include "tests/support/volumes.h"

/* What was imported must export, and import again. */
static void import(int fd, bool is_own)
{
    struct manifest manifest = {0};
    struct test_layers layers = test_layers();
    int32_t status = export_read(&manifest, fd, &layers.base, NULL);
    close(fd);
    REQUIRE(status == THAW_OK || !is_own);
    for (uint32_t i = 0; status == THAW_OK && i < manifest.volume_count; i++) {
        require_sound_volume(&manifest.volumes[i], manifest_extents_max(i));
        REQUIRE_OK(volume_verify(&manifest.volumes[i], error));
        REQUIRE(manifest.volumes[i].mode != THAW_DISK_WRITE_THROUGH);
    }
    if (status == THAW_OK && !is_own) {
        int again = file_holding("", 0);
        REQUIRE_OK(export_write(&manifest, again, error));
        import(again, true);
    }
    manifest_close(&manifest);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    import(file_holding(data, size), false);

    AUTO_FREE uint8_t *contents = memcpy(malloc(size), data, size);
    struct script script = {contents, size};
    struct script state = script_part(&script, NEXT(uint32_t, &script));
    mend_state_file((uint8_t *)state.data, state.length);
    import(export_holding(contents, size), false);
    return 0;
}
