/*
 * The input as an export file, and as what an export or a stream holds once unpacked, with the
 * checksums mended.
 */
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
        /* A stream's map is kept, and may have the one more extent that a grown disk has. */
        require_sound_volume(&manifest.volumes[i], manifest_extents_max(i) + 1);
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

static void lend_blank_layer(struct stream_layer *item)
{
    item->layer->end = stream_layer_data_end(item);
    item->note = (struct layer_note){0};
    item->layer->fd = file_holding("", 0);
    REQUIRE(layer_write_first_version_trailer(item->layer));
}

/* What a store has received it must be able to send on, whole. */
static void send_on(struct manifest *manifest)
{
    struct stream_layers list;
    struct tape tape = blank_tape();
    REQUIRE_OK(stream_plan(&list, manifest, error));
    for (uint32_t i = 0; i < list.count; i++)
        list.items[i].note.flags |= LAYER_IS_SENT;
    REQUIRE_OK(export_write_stream(manifest, &list, tape_stream(&tape), true, error));
    import(file_holding(tape.bytes.data, tape.bytes.length), true);
    buffer_free(&tape.bytes);
}

/* As a store that has each layer which the stream leaves out. */
static void receive(int fd)
{
    size_t length;
    AUTO_FREE uint8_t *bytes = contents_of(fd, &length);
    close(fd);
    struct tape tape = blank_tape();
    buffer_add(&tape.bytes, bytes, length);
    struct manifest manifest = {0};
    struct test_layers layers = test_layers();
    AUTO_CLOSE_EXPORT struct export_reader reader = {0};
    int32_t status = export_open(&reader, tape_stream(&tape), &manifest, NULL);
    for (uint32_t i = 0; status == THAW_OK && i < reader.list.count; i++) {
        struct stream_layer *item = &reader.list.items[i];
        if (!(item->note.flags & LAYER_IS_SENT))
            lend_blank_layer(item);
    }
    if (status == THAW_OK && export_read_rest(&reader, &layers.base, NULL) == THAW_OK)
        send_on(&manifest);
    manifest_close(&manifest);
    buffer_free(&tape.bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    import(file_holding(data, size), false);

    AUTO_FREE uint8_t *contents = memcpy(malloc(size), data, size);
    struct script script = {contents, size};
    struct script state = script_part(&script, NEXT(uint32_t, &script));
    mend_state_file((uint8_t *)state.data, state.length);
    import(export_holding(contents, size), false);
    import(stream_holding(contents, size), false);
    receive(stream_holding(contents, size));
    return 0;
}
