#include "snapshot/manifest.h"

#include <string.h>

#include "base/io.h"
#include "base/string_list.h"
#include "snapshot/crc.h"

#define MAGIC "THAWSNAP"

struct header {
    char magic[sizeof MAGIC - 1];
    uint32_t version;
    uint32_t architecture; /* as ELF numbers them */
    uint32_t body_length;
    uint32_t body_crc;
};

void manifest_close(struct manifest *manifest)
{
    for (uint32_t i = 0; i < VOLUMES_MAX; i++)
        volume_close(&manifest->volumes[i]);
    free(manifest->machine);
    strings_free(manifest->metadata);
    *manifest = (struct manifest){0};
}

static void encode_volume(struct buffer *file, const struct volume *volume)
{
    encode_u64(file, volume->size);
    encode_u32(file, volume->mode);
    encode_u32(file, volume->layer_count);
    for (uint32_t i = 0; i < volume->layer_count; i++) {
        encode_u64(file, volume->layers[i].id);
        encode_u32(file, volume->layers[i].end);
        encode_u32(file, volume->layers[i].first_owned);
    }
    encode_u32(file, volume->map.count);
    buffer_add(file, volume->map.items, volume->map.count * sizeof(struct extent));
}

int32_t manifest_encode(const struct manifest *manifest, struct buffer *file, thaw_error *error)
{
    struct header header = {.version = MANIFEST_VERSION, .architecture = HOST_ARCHITECTURE};
    buffer_add(file, &header, sizeof header);
    encode_u64(file, manifest->id);
    encode_u64(file, manifest->saved_at);
    encode_u32(file, manifest->cpus);
    encode_u32(file, manifest->volume_count);
    for (uint32_t i = 0; i < manifest->volume_count; i++)
        encode_volume(file, &manifest->volumes[i]);
    encode_bytes(file, manifest->machine, manifest->machine_length);
    size_t entries = strings_count(CONST_STRINGS(manifest->metadata));
    encode_u32(file, (uint32_t)entries);
    for (size_t i = 0; i < entries; i++)
        encode_bytes(file, manifest->metadata[i], strlen(manifest->metadata[i]));

    if (file->failed)
        return fail_no_memory(error);
    if (file->length > MANIFEST_SIZE_MAX || entries > METADATA_ENTRIES_MAX)
        return fail(error, THAW_E_LIMIT,
                    "too many settings and labels: a state file holds %d of them and %llu MiB",
                    METADATA_ENTRIES_MAX, MANIFEST_SIZE_MAX / MIB);
    memcpy(header.magic, MAGIC, sizeof header.magic);
    header.body_length = (uint32_t)(file->length - sizeof header);
    header.body_crc = crc_of(file->data + sizeof header, header.body_length);
    memcpy(file->data, &header, sizeof header);
    return THAW_OK;
}

static bool decode_map(struct decoder *body, struct volume *volume, uint32_t extents_max)
{
    uint32_t count = decode_u32(body);
    /* A disk gains an extent when it is grown for a boot. */
    if (count > extents_max + 1)
        return false;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t end = decode_u32(body);
        uint32_t layer = decode_u32(body);
        if (end <= extents_end(&volume->map))
            return false;
        if (layer != LAYER_NONE &&
            (layer >= volume->layer_count || end > volume->layers[layer].end))
            return false;
        extents_append(&volume->map, end, layer);
    }
    return !volume->map.failed && extents_end(&volume->map) == volume_blocks(volume);
}

static bool decode_volume(struct decoder *body, struct volume *volume, uint32_t extents_max)
{
    volume->size = decode_u64(body);
    volume->mode = decode_u32(body);
    uint32_t layer_count = decode_u32(body);
    if (volume->size > DISK_MAX || volume->size % SECTOR_SIZE != 0 ||
        volume->mode > THAW_DISK_WRITE_THROUGH || layer_count > VOLUME_LAYERS_MAX)
        return false;
    while (volume->layer_count < layer_count) {
        struct layer *layer = &volume->layers[volume->layer_count++];
        layer->fd = -1;
        layer->id = decode_u64(body);
        layer->end = decode_u32(body);
        layer->first_owned = decode_u32(body);
    }
    return decode_map(body, volume, extents_max);
}

static bool decode_machine(struct decoder *body, struct manifest *manifest)
{
    struct decoder machine = decode_bytes(body);
    if (machine.length == 0)
        return true;
    if (machine.length > MACHINE_STATE_MAX || manifest->cpus == 0)
        return false;
    manifest->machine = malloc(machine.length);
    if (!manifest->machine)
        return false;
    memcpy(manifest->machine, machine.data, machine.length);
    manifest->machine_length = (uint32_t)machine.length;
    return true;
}

static bool decode_metadata(struct decoder *body, struct manifest *manifest)
{
    uint32_t count = decode_u32(body);
    if (count > METADATA_ENTRIES_MAX)
        return false;
    manifest->metadata = calloc(count + 1, sizeof *manifest->metadata);
    for (uint32_t i = 0; manifest->metadata && i < count; i++) {
        struct decoder entry = decode_bytes(body);
        if (entry.failed)
            return false;
        manifest->metadata[i] = strndup((const char *)entry.data, entry.length);
        if (!manifest->metadata[i] || !strchr(manifest->metadata[i], '='))
            return false;
    }
    return manifest->metadata != NULL;
}

static bool has_valid_shape(const struct manifest *manifest)
{
    uint64_t memory = manifest->volumes[MEMORY_VOLUME].size;
    if (manifest->cpus == 0)
        return memory == 0 && manifest->volume_count > FIRST_DISK_VOLUME;
    return manifest->cpus <= CPUS_MAX && memory >= MEMORY_MIN && memory <= MEMORY_MAX &&
           memory % MEMORY_UNIT == 0;
}

static bool decode_body(struct decoder *body, struct manifest *manifest)
{
    manifest->id = decode_u64(body);
    manifest->saved_at = decode_u64(body);
    manifest->cpus = decode_u32(body);
    uint32_t volume_count = decode_u32(body);
    if (volume_count > VOLUMES_MAX)
        return false;
    manifest->volume_count = volume_count;
    for (uint32_t i = 0; i < volume_count; i++) {
        if (!decode_volume(body, &manifest->volumes[i], manifest_extents_max(i)))
            return false;
    }
    return has_valid_shape(manifest) && decode_machine(body, manifest) &&
           decode_metadata(body, manifest) && !body->failed && body->length == 0;
}

static const char *architecture_name(uint32_t architecture)
{
    if (architecture == EM_X86_64)
        return "x86-64";
    return architecture == EM_AARCH64 ? "arm64" : "an unknown architecture";
}

int32_t manifest_decode(struct manifest *manifest, const uint8_t *data, size_t length,
                        thaw_error *error)
{
    struct header header;
    if (length < sizeof header)
        return fail(error, THAW_E_CORRUPT, "the state file is truncated");
    memcpy(&header, data, sizeof header);
    if (memcmp(header.magic, MAGIC, sizeof header.magic) != 0)
        return fail(error, THAW_E_CORRUPT, "the state file is not thaw's");
    if (header.version != MANIFEST_VERSION)
        return fail(error, THAW_E_INCOMPATIBLE,
                    "it has format version %u, and this thaw reads version %d", header.version,
                    MANIFEST_VERSION);
    if (header.architecture != HOST_ARCHITECTURE)
        return fail(error, THAW_E_INCOMPATIBLE, "it was made for %s, and this host is %s",
                    architecture_name(header.architecture), architecture_name(HOST_ARCHITECTURE));

    struct decoder body = {.data = data + sizeof header, .length = length - sizeof header};
    if (body.length < header.body_length)
        return fail(error, THAW_E_CORRUPT, "the state file is truncated");
    if (body.length > header.body_length ||
        crc_of(body.data, header.body_length) != header.body_crc)
        return fail(error, THAW_E_CORRUPT, "the state file is damaged: its checksum is wrong");
    if (!decode_body(&body, manifest))
        return fail(error, THAW_E_CORRUPT, "the state file describes an impossible machine");
    return THAW_OK;
}

int32_t manifest_read(struct manifest *manifest, int fd, thaw_error *error)
{
    uint64_t size;
    if (!io_size(fd, &size))
        return fail_errno(error, "cannot read the state file");
    if (size > MANIFEST_SIZE_MAX)
        return fail(error, THAW_E_LIMIT, "the state file is larger than %llu MiB",
                    MANIFEST_SIZE_MAX / MIB);
    AUTO_FREE uint8_t *data = malloc(size + 1);
    if (!data)
        return fail_no_memory(error);
    if (!io_read_at(fd, data, size, 0))
        return fail_errno(error, "cannot read the state file");
    return manifest_decode(manifest, data, size, error);
}

bool manifest_same_machine(const struct manifest *one, const struct manifest *other)
{
    if (one->cpus != other->cpus || one->volume_count != other->volume_count)
        return false;
    for (uint32_t i = 0; i < one->volume_count; i++) {
        if (one->volumes[i].size != other->volumes[i].size ||
            one->volumes[i].mode != other->volumes[i].mode)
            return false;
    }
    return true;
}
