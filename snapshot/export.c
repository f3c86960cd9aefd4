#include "snapshot/export.h"

#include "base/files.h"
#include "base/io.h"
#include "snapshot/checksums.h"

struct file_position {
    int fd;
    uint64_t offset;
};

static int64_t write_file(void *context, const void *data, uint64_t length)
{
    struct file_position *file = context;
    if (!io_write_at(file->fd, data, length, file->offset))
        return -errno;
    file->offset += length;
    return (int64_t)length;
}

static int64_t read_file(void *context, void *data, uint64_t capacity)
{
    struct file_position *file = context;
    ssize_t count = TEMP_FAILURE_RETRY(pread(file->fd, data, capacity, (off_t)file->offset));
    if (count < 0)
        return -errno;
    file->offset += (size_t)count;
    return count;
}

static int32_t put_manifest(struct sink *sink, const struct manifest *manifest, thaw_error *error)
{
    struct buffer encoded = {0};
    int32_t status = manifest_encode(manifest, &encoded, error);
    AUTO_FREE uint8_t *data = encoded.data;
    TRY(status);
    uint32_t length = (uint32_t)encoded.length;
    TRY(sink->put(sink, &length, sizeof length, error));
    return sink->put(sink, data, length, error);
}

/* The manifest as it is before any volume has data. */
static int32_t put_blank_manifest(struct sink *sink, const struct manifest *manifest,
                                  thaw_error *error)
{
    struct manifest blank = *manifest;
    struct extent zeros[VOLUMES_MAX];
    for (uint32_t i = 0; i < blank.volume_count; i++) {
        struct volume *volume = &blank.volumes[i];
        zeros[i] = (struct extent){.end = volume_blocks(volume), .layer = LAYER_NONE};
        volume->layer_count = 0;
        volume->map = (struct extents){.items = &zeros[i], .count = volume->size > 0};
    }
    return put_manifest(sink, &blank, error);
}

int32_t export_write(const struct manifest *manifest, int fd, thaw_error *error)
{
    /* An import gives whatever it reads new checksums. */
    for (uint32_t i = 0; i < manifest->volume_count; i++)
        TRY(volume_verify(&manifest->volumes[i], error));

    AUTO_CLOSE_PACKED struct packed *packed = NULL;
    struct byte_stream to = {.write = write_file, .context = &(struct file_position){.fd = fd}};
    TRY(packed_create(&packed, to, EXPORT_VERSION, true, error));
    TRY(put_blank_manifest(packed_sink(packed), manifest, error));
    for (uint32_t i = 0; i < manifest->volume_count; i++)
        TRY(changes_put_volume(packed_sink(packed), &manifest->volumes[i], error));
    return packed_finish(packed, error);
}

int32_t export_write_stream(const struct manifest *manifest, const struct stream_layers *list,
                            struct byte_stream to, bool compresses, thaw_error *error)
{
    /* The receiver would notice too, but could not tell whose copy is damaged. */
    for (uint32_t i = 0; i < list->count; i++) {
        bool has_checksums;
        uint64_t checked_bytes;
        if (list->items[i].note.flags & LAYER_IS_SENT)
            TRY(layer_verify(list->items[i].layer, &has_checksums, &checked_bytes, error));
    }
    AUTO_CLOSE_PACKED struct packed *packed = NULL;
    TRY(packed_create(&packed, to, STREAM_VERSION, compresses, error));
    TRY(put_manifest(packed_sink(packed), manifest, error));
    TRY(stream_put(packed_sink(packed), list, error));
    return packed_finish(packed, error);
}

static int32_t get_manifest(struct source *source, struct manifest *manifest, thaw_error *error)
{
    uint32_t length;
    TRY(source->get(source, &length, sizeof length, error));
    if (length > MANIFEST_SIZE_MAX)
        return fail(error, THAW_E_LIMIT, "its state is larger than %llu MiB",
                    MANIFEST_SIZE_MAX / MIB);
    AUTO_FREE uint8_t *data = malloc(length + 1);
    if (!data)
        return fail_no_memory(error);
    TRY(source->get(source, data, length, error));
    return manifest_decode(manifest, data, length, error);
}

int32_t export_open(struct export_reader *reader, struct byte_stream from,
                    struct manifest *manifest, thaw_error *error)
{
    *reader = (struct export_reader){.manifest = manifest};
    TRY(packed_open(&reader->packed, from, &reader->version, error));
    if (reader->version != EXPORT_VERSION && reader->version != STREAM_VERSION)
        return fail(error, THAW_E_INCOMPATIBLE,
                    "it has export version %u, and this thaw reads versions %d and %d",
                    reader->version, EXPORT_VERSION, STREAM_VERSION);
    struct source *source = packed_source(reader->packed);
    TRY(get_manifest(source, manifest, error));
    for (uint32_t i = 0; i < manifest->volume_count; i++) {
        const struct volume *volume = &manifest->volumes[i];
        if ((reader->version == EXPORT_VERSION && volume->layer_count > 0) ||
            volume->mode == THAW_DISK_WRITE_THROUGH)
            return fail(error, THAW_E_CORRUPT, "it refers to data outside itself");
    }
    return stream_get_notes(source, &reader->list, manifest, error);
}

int32_t export_isolate(struct export_reader *reader, thaw_error *error)
{
    for (uint32_t i = 0; i < reader->list.count; i++) {
        if (!(reader->list.items[i].note.flags & LAYER_IS_SENT))
            return fail(error, THAW_E_CORRUPT,
                        "it refers to layers outside itself, which only 'thaw receive' allows");
        reader->list.items[i].layer->id = random_id();
    }
    return THAW_OK;
}

static int32_t get_volumes(struct source *source, struct manifest *manifest,
                           struct layer_directory *layers, thaw_error *error)
{
    for (uint32_t i = 0; i < manifest->volume_count; i++) {
        struct volume blank = manifest->volumes[i];
        manifest->volumes[i] = (struct volume){0};
        int32_t status = volume_commit(&manifest->volumes[i], &blank, source,
                                       manifest_extents_max(i), layers, error);
        volume_close(&blank);
        TRY(status);
    }
    return THAW_OK;
}

int32_t export_read_rest(struct export_reader *reader, struct layer_directory *layers,
                         thaw_error *error)
{
    struct source *source = packed_source(reader->packed);
    TRY(reader->version == STREAM_VERSION ? stream_get_layers(source, &reader->list, layers, error)
                                          : get_volumes(source, reader->manifest, layers, error));
    return packed_check_end(reader->packed, error);
}

void export_close(struct export_reader *reader)
{
    packed_close(&reader->packed);
}

int32_t export_read(struct manifest *manifest, int fd, struct layer_directory *layers,
                    thaw_error *error)
{
    AUTO_CLOSE_EXPORT struct export_reader reader = {0};
    struct byte_stream from = {.read = read_file, .context = &(struct file_position){.fd = fd}};
    TRY(export_open(&reader, from, manifest, error));
    TRY(export_isolate(&reader, error));
    return export_read_rest(&reader, layers, error);
}
