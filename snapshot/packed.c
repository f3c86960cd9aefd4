#include "snapshot/packed.h"

#define ZLIB_CONST
#include <zlib.h>

#define MAGIC "THAWPACK"
#define BUFFER_SIZE (64 * KIB)
/* Asks zlib for gzip framing, whose CRC-32 is a better check than the default's. */
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define MEMORY_LEVEL 8

struct header {
    char magic[sizeof MAGIC - 1];
    uint32_t version;
};

struct packed {
    struct sink sink;
    struct source source;
    struct byte_stream stream;
    z_stream zlib;
    bool ended;
    uint8_t buffer[BUFFER_SIZE];
};

/* The caller's function gives a count, or an errno with a minus. */
static int32_t check_count(int64_t count, size_t most, const char *action, thaw_error *error)
{
    if (count >= 0 && (uint64_t)count <= most)
        return THAW_OK;
    errno = count < 0 && count >= -INT16_MAX ? (int)-count : EINVAL;
    return fail_errno(error, "cannot %s", action);
}

static int32_t write_all(struct packed *packed, const void *data, size_t length, thaw_error *error)
{
    for (size_t done = 0; done < length;) {
        int64_t count =
            packed->stream.write(packed->stream.context, (const char *)data + done, length - done);
        TRY(check_count(count ?: -EIO, length - done, "write the export", error));
        done += (size_t)count;
    }
    return THAW_OK;
}

static int32_t deflate_input(struct packed *packed, int flush, thaw_error *error)
{
    do {
        packed->zlib.next_out = packed->buffer;
        packed->zlib.avail_out = BUFFER_SIZE;
        deflate(&packed->zlib, flush);
        TRY(write_all(packed, packed->buffer, BUFFER_SIZE - packed->zlib.avail_out, error));
    } while (packed->zlib.avail_out == 0);
    return THAW_OK;
}

static int32_t put(struct sink *sink, const void *data, size_t length, thaw_error *error)
{
    struct packed *packed = CONTAINER_OF(sink, struct packed, sink);
    packed->zlib.next_in = data;
    packed->zlib.avail_in = (uInt)length;
    return deflate_input(packed, Z_NO_FLUSH, error);
}

int32_t packed_create(struct packed **packed, struct byte_stream to, uint32_t version,
                      bool compresses, thaw_error *error)
{
    struct packed *made = *packed = calloc(1, sizeof *made);
    if (!made || deflateInit2(&made->zlib, compresses ? Z_BEST_SPEED : Z_NO_COMPRESSION, Z_DEFLATED,
                              GZIP_WINDOW_BITS, MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
        return fail_no_memory(error);
    made->sink.put = put;
    made->stream = to;
    struct header header = {.version = version};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    return write_all(made, &header, sizeof header, error);
}

int32_t packed_finish(struct packed *packed, thaw_error *error)
{
    return deflate_input(packed, Z_FINISH, error);
}

/* `length` is 0 at the end. */
static int32_t read_some(struct packed *packed, void *data, size_t capacity, size_t *length,
                         thaw_error *error)
{
    int64_t count = packed->stream.read(packed->stream.context, data, capacity);
    TRY(check_count(count, capacity, "read it", error));
    *length = (size_t)count;
    return THAW_OK;
}

/* Stops early at the gzip stream's end, where zlib has checked the CRC. */
static int32_t inflate_into(struct packed *packed, void *data, size_t length, thaw_error *error)
{
    packed->zlib.next_out = data;
    packed->zlib.avail_out = (uInt)length;
    while (packed->zlib.avail_out > 0 && !packed->ended) {
        if (packed->zlib.avail_in == 0) {
            size_t count;
            TRY(read_some(packed, packed->buffer, BUFFER_SIZE, &count, error));
            if (count == 0)
                return fail(error, THAW_E_CORRUPT, "it is truncated");
            packed->zlib.next_in = packed->buffer;
            packed->zlib.avail_in = (uInt)count;
        }
        int result = inflate(&packed->zlib, Z_NO_FLUSH);
        packed->ended = result == Z_STREAM_END;
        if (result != Z_OK && !packed->ended)
            return fail(error, THAW_E_CORRUPT, "it is damaged: %s",
                        packed->zlib.msg ? packed->zlib.msg : "it does not decompress");
    }
    return THAW_OK;
}

static int32_t get(struct source *source, void *data, size_t length, thaw_error *error)
{
    struct packed *packed = CONTAINER_OF(source, struct packed, source);
    TRY(inflate_into(packed, data, length, error));
    if (packed->zlib.avail_out > 0)
        return fail(error, THAW_E_CORRUPT, "it is damaged: its contents end early");
    return THAW_OK;
}

int32_t packed_open(struct packed **packed, struct byte_stream from, uint32_t *version,
                    thaw_error *error)
{
    struct packed *opened = *packed = calloc(1, sizeof *opened);
    if (!opened || inflateInit2(&opened->zlib, GZIP_WINDOW_BITS) != Z_OK)
        return fail_no_memory(error);
    opened->source.get = get;
    opened->stream = from;

    struct header header = {0};
    size_t length = 0;
    size_t count;
    do {
        TRY(read_some(opened, (char *)&header + length, sizeof header - length, &count, error));
        length += count;
    } while (count > 0 && length < sizeof header);
    if (memcmp(header.magic, MAGIC, sizeof header.magic) != 0)
        return fail(error, THAW_E_CORRUPT, "it is %snot a thaw export", length ? "" : "empty, so ");
    if (length < sizeof header)
        return fail(error, THAW_E_CORRUPT, "it is truncated");
    *version = header.version;
    return THAW_OK;
}

int32_t packed_check_end(struct packed *packed, thaw_error *error)
{
    uint8_t extra;
    TRY(inflate_into(packed, &extra, sizeof extra, error));
    size_t more = packed->zlib.avail_in + (sizeof extra - packed->zlib.avail_out);
    if (more == 0)
        TRY(read_some(packed, &extra, sizeof extra, &more, error));
    if (more > 0)
        return fail(error, THAW_E_CORRUPT, "it is damaged: more follows its last volume");
    return THAW_OK;
}

struct sink *packed_sink(struct packed *packed)
{
    return &packed->sink;
}

struct source *packed_source(struct packed *packed)
{
    return &packed->source;
}

void packed_close(struct packed **packed)
{
    struct packed *closed = TAKE_POINTER(*packed);
    if (closed && closed->sink.put)
        deflateEnd(&closed->zlib);
    if (closed && closed->source.get)
        inflateEnd(&closed->zlib);
    free(closed);
}
