/* The input as a state file, with its checksum mended. What is accepted must be safe to use. */
#include <string.h>

#include "snapshot/memory.h"
#include "tests/support/fuzz.h"
#include "tests/support/volumes.h"

static void check_round_trip(const struct manifest *manifest)
{
    struct buffer file = {0};
    struct manifest again = {0};
    REQUIRE_OK(manifest_encode(manifest, &file, error));
    REQUIRE_OK(manifest_decode(&again, file.data, file.length, error));
    REQUIRE(manifest_same_machine(manifest, &again));
    manifest_close(&again);
    buffer_free(&file);
}

static void use_volume(struct volume *volume, uint32_t extents_max)
{
    struct volume next = {0};
    struct test_layers layers = test_layers();
    require_sound_volume(volume, extents_max + 1);
    for (uint32_t i = 0; i < volume->layer_count; i++) {
        volume->layers[i].fd = file_holding("data", strlen("data"));
        REQUIRE(layer_write_trailer(&volume->layers[i], 0, 0));
    }
    /* A low limit, so that a short input reaches the merging of scraps. */
    extents_max = 4;
    REQUIRE_OK(volume_commit(&next, volume, NULL, extents_max, &layers.base, error));
    require_sound_volume(&next, extents_max);
    volume_close(&next);
}

static void map_memory(const struct volume *volume)
{
    struct memory memory;
    struct memory_layout layout = {.low_size = volume->size};
    REQUIRE_OK(memory_open(&memory, volume->size, &layout, -1, error));
    int32_t status = memory_rebase(&memory, volume, REBASE_DROP, NULL);
    REQUIRE(status == THAW_OK || status == THAW_E_INCOMPATIBLE);
    memory_close(&memory);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct manifest manifest = {0};
    manifest_decode(&manifest, data, size, NULL);
    manifest_close(&manifest);

    AUTO_FREE uint8_t *file = memcpy(malloc(size), data, size);
    mend_state_file(file, size);
    if (manifest_decode(&manifest, file, size, NULL) == THAW_OK) {
        check_round_trip(&manifest);
        for (uint32_t i = 0; i < manifest.volume_count; i++)
            use_volume(&manifest.volumes[i], manifest_extents_max(i));
        if (manifest.cpus > 0)
            map_memory(&manifest.volumes[MEMORY_VOLUME]);
    }
    manifest_close(&manifest);
    return 0;
}
