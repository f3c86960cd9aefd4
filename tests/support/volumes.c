#include "tests/support/volumes.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <zlib.h>

#include "base/io.h"

#define STATE_LENGTH_OFFSET 16
#define STATE_HEADER_SIZE 24
#define TAPE_STEP 7

static int32_t create(struct layer_directory *layers, struct layer *layer, thaw_error *error)
{
    (void)error;
    ((struct test_layers *)layers)->layer_count++;
    layer->fd = file_holding("", 0);
    return THAW_OK;
}

static int32_t seal(struct layer_directory *layers, struct layer *layer, thaw_error *error)
{
    (void)layers, (void)error;
    REQUIRE(fcntl(layer->fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) == 0);
    return THAW_OK;
}

static bool adopt(struct layer_directory *layers, const struct layer *layer)
{
    struct test_layers *self = (struct test_layers *)layers;
    bool adopts = layer->id != LAYER_FOREIGN && layer->id != self->refused_id;
    self->layer_count += adopts;
    return adopts;
}

struct test_layers test_layers(void)
{
    return (struct test_layers){.base = {.create = create, .seal = seal, .adopt = adopt}};
}

static int32_t put(struct sink *sink, const void *data, size_t length, thaw_error *error)
{
    (void)error;
    buffer_add(&CONTAINER_OF(sink, struct tape, sink)->bytes, data, length);
    return THAW_OK;
}

static int32_t get(struct source *source, void *data, size_t length, thaw_error *error)
{
    struct tape *tape = CONTAINER_OF(source, struct tape, source);
    if (!range_fits(tape->position, length, tape->bytes.length))
        return fail(error, THAW_E_SYSTEM, "the tape has ended");
    memcpy(data, tape->bytes.data + tape->position, length);
    tape->position += length;
    return THAW_OK;
}

struct tape blank_tape(void)
{
    return (struct tape){.sink.put = put, .source.get = get};
}

void tape_put_blocks(struct tape *tape, uint32_t first, uint32_t count, uint8_t byte)
{
    AUTO_FREE uint8_t *data = malloc(count * VOLUME_BLOCK);
    memset(data, byte, count * VOLUME_BLOCK);
    REQUIRE_OK(changes_put_run(&tape->sink, first, count, data, error));
}

void commit_tape(struct volume *volume, struct tape *tape)
{
    struct volume next = {0};
    struct test_layers layers = test_layers();
    REQUIRE_OK(changes_put_end(&tape->sink, error));
    REQUIRE_OK(
        volume_commit(&next, volume, &tape->source, MEMORY_EXTENTS_MAX, &layers.base, error));
    volume_close(volume);
    *volume = next;
    buffer_free(&tape->bytes);
    *tape = blank_tape();
}

int file_holding(const void *data, size_t length)
{
    int fd = memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    REQUIRE(fd >= 0 && io_write_at(fd, data, length, 0));
    return fd;
}

uint8_t *contents_of(int fd, size_t *length)
{
    REQUIRE(io_size(fd, length));
    uint8_t *data = malloc(*length + 1);
    REQUIRE(data && io_read_at(fd, data, *length, 0));
    return data;
}

void mend_state_file(uint8_t *file, size_t length)
{
    if (length < STATE_HEADER_SIZE)
        return;
    uint32_t body_length = (uint32_t)(length - STATE_HEADER_SIZE);
    uint32_t fields[] = {body_length, (uint32_t)crc32(0, file + STATE_HEADER_SIZE, body_length)};
    memcpy(file + STATE_LENGTH_OFFSET, fields, sizeof fields);
}

static int packed_holding(char version, const void *contents, size_t length)
{
    const char header[] = {'T', 'H', 'A', 'W', 'P', 'A', 'C', 'K', version, 0, 0, 0};
    int fd = file_holding(header, sizeof header);
    gzFile packed = gzdopen(dup(fd), "ab0");
    REQUIRE(packed && gzfwrite(contents, 1, length, packed) == length && gzclose(packed) == Z_OK);
    return fd;
}

int export_holding(const void *contents, size_t length)
{
    return packed_holding(EXPORT_VERSION, contents, length);
}

int stream_holding(const void *contents, size_t length)
{
    return packed_holding(STREAM_VERSION, contents, length);
}

static int64_t write_tape(void *context, const void *data, uint64_t length)
{
    struct tape *tape = context;
    length = MIN(length, TAPE_STEP);
    buffer_add(&tape->bytes, data, length);
    return (int64_t)length;
}

static int64_t read_tape(void *context, void *data, uint64_t capacity)
{
    struct tape *tape = context;
    size_t length = MIN(MIN(capacity, TAPE_STEP), tape->bytes.length - tape->position);
    if (length > 0)
        REQUIRE_OK(get(&tape->source, data, length, error));
    return (int64_t)length;
}

struct byte_stream tape_stream(struct tape *tape)
{
    return (struct byte_stream){.read = read_tape, .write = write_tape, .context = tape};
}

void require_sound_volume(const struct volume *volume, uint32_t extents_max)
{
    const struct extents *map = &volume->map;
    REQUIRE(volume->layer_count <= VOLUME_LAYERS_MAX && map->count <= extents_max);
    REQUIRE(extents_end(map) == volume_blocks(volume));
    for (uint32_t i = 0; i < map->count; i++) {
        const struct extent *extent = &map->items[i];
        REQUIRE(extent->end > extents_start(map, i));
        REQUIRE(extent->layer == LAYER_NONE || (extent->layer < volume->layer_count &&
                                                extent->end <= volume->layers[extent->layer].end));
    }
    for (uint32_t i = 0; i < volume->layer_count; i++) {
        if (volume->layers[i].fd >= 0)
            REQUIRE_OK(layer_check(&volume->layers[i], error));
    }
}

bool block_is(const struct volume *volume, uint32_t block, uint8_t byte)
{
    uint8_t data[VOLUME_BLOCK];
    REQUIRE(volume_read_flat(volume, data, sizeof data, block * VOLUME_BLOCK));
    return data[0] == byte && memcmp(data, data + 1, sizeof data - 1) == 0;
}

uint32_t count_open_files(void)
{
    uint32_t count = 0;
    DIR *listing = opendir("/proc/self/fd");
    REQUIRE(listing);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}
