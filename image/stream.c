#include "image/stream.h"

#include <string.h>

#define TAR_BLOCK 512
#define GZIP_MAGIC "\x1f\x8b"
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
/* Room for an archive's end, beside the entries that are charged for. */
#define TRAILER_MAX MIB

static const uint8_t padding[TAR_BLOCK];

/* Reads a whole chunk, since a pipe may yield less than a magic number. */
static bool refill(struct stream *stream)
{
    size_t filled = 0;
    ssize_t count = 1;
    while (count > 0 && filled < BLOB_CHUNK) {
        if (stream->job->await_source)
            stream->job->await_source(stream->blob.fd);
        count = blob_read(&stream->blob, stream->input + filled, BLOB_CHUNK - filled);
        filled += (size_t)MAX(count, 0);
    }
    stream->gzip.next_in = stream->input;
    stream->gzip.avail_in = (uInt)filled;
    if (count < 0)
        fail_errno(&stream->failure, "cannot read it");
    return count >= 0;
}

static la_ssize_t fail_gzip(struct stream *stream, const char *cause)
{
    error_set(&stream->failure, THAW_E_CORRUPT, "its gzip data is damaged: %s", cause);
    return ARCHIVE_FATAL;
}

/* libarchive's own gzip filter checks no CRC, and a root file system's tar has no other check. */
static la_ssize_t inflate_some(struct stream *stream)
{
    z_stream *gzip = &stream->gzip;
    gzip->next_out = stream->inflated;
    gzip->avail_out = BLOB_CHUNK;
    while (gzip->avail_out == BLOB_CHUNK) {
        if (gzip->avail_in == 0 && !refill(stream))
            return ARCHIVE_FATAL;
        /* As for gzip itself, zeros may follow the last member. */
        if (!stream->is_within_member && (gzip->avail_in == 0 || *gzip->next_in == 0))
            return 0;
        int result = inflate(gzip, Z_NO_FLUSH);
        stream->is_within_member = result != Z_STREAM_END;
        if (result == Z_STREAM_END)
            inflateReset(gzip);
        else if (result != Z_OK)
            return fail_gzip(stream, gzip->msg ? gzip->msg : "it is truncated");
    }
    return (la_ssize_t)(BLOB_CHUNK - gzip->avail_out);
}

static la_ssize_t feed_decompressor(struct archive *archive, void *context, const void **data)
{
    (void)archive;
    struct stream *stream = context;
    *data = stream->is_gzip ? stream->inflated : stream->input;
    if (stream->is_gzip)
        return inflate_some(stream);
    if (stream->gzip.avail_in == 0 && !refill(stream))
        return ARCHIVE_FATAL;
    la_ssize_t length = stream->gzip.avail_in;
    stream->gzip.avail_in = 0;
    return length;
}

static int32_t explain(const struct stream *stream, struct archive *archive, thaw_error *error)
{
    const char *cause = archive_error_string(archive);
    if (stream->failure.code != THAW_OK)
        return fail(error, stream->failure.code, "%s", stream->failure.message);
    /* libarchive keeps zstd's default limit, and passes on only the text of its errors. */
    if (cause && strstr(cause, "Frame requires too much memory"))
        return fail(error, THAW_E_LIMIT,
                    "it was compressed with a zstd window above 128 MiB; decompress it with "
                    "'zstd -d --long=31', or compress it with at most --long=27");
    return fail(error, THAW_E_CORRUPT, "the archive is damaged or truncated: %s",
                cause ? cause : "it cannot be decompressed");
}

static la_ssize_t feed_tar(struct archive *archive, void *context, const void **data)
{
    (void)archive;
    struct stream *stream = context;
    size_t length = 0;
    la_int64_t offset;
    if (stream->has_ended)
        return 0;
    int result = archive_read_data_block(stream->decompressor, data, &length, &offset);
    if (result == ARCHIVE_EOF) {
        /* Some tools, umoci among them, end a layer with its last file's last byte. */
        stream->has_ended = true;
        *data = padding;
        return stream->hash ? (la_ssize_t)(round_up(stream->length, TAR_BLOCK) - stream->length)
                            : 0;
    }
    stream->length += length;
    if (result != ARCHIVE_OK && stream->failure.code == THAW_OK)
        explain(stream, stream->decompressor, &stream->failure);
    else if (stream->length > stream->job->request.max_bytes + TRAILER_MAX)
        job_fail_too_large(stream->job, &stream->failure);
    if (stream->failure.code != THAW_OK)
        return ARCHIVE_FATAL;
    if (stream->hash)
        EVP_DigestUpdate(stream->hash, *data, length);
    return (la_ssize_t)length;
}

static int32_t open_decompressor(struct stream *stream, thaw_error *error)
{
    struct archive *decompressor = stream->decompressor = allocated(archive_read_new());
    archive_read_support_filter_zstd(decompressor);
    archive_read_support_filter_xz(decompressor);
    archive_read_support_filter_bzip2(decompressor);
    archive_read_support_format_raw(decompressor);
    archive_read_support_format_empty(decompressor);
    if (!refill(stream))
        return explain(stream, decompressor, error);
    stream->is_gzip = stream->gzip.avail_in >= strlen(GZIP_MAGIC) &&
                      memcmp(stream->input, GZIP_MAGIC, strlen(GZIP_MAGIC)) == 0;

    struct archive_entry *entry;
    int result = archive_read_open(decompressor, stream, NULL, feed_decompressor, NULL);
    if (result == ARCHIVE_OK)
        result = archive_read_next_header(decompressor, &entry);
    stream->has_ended = result == ARCHIVE_EOF;
    return result < ARCHIVE_OK ? explain(stream, decompressor, error) : THAW_OK;
}

int32_t stream_open(struct stream *stream, struct job *job, struct blob blob, const char *digest,
                    thaw_error *error)
{
    *stream = (struct stream){.job = job, .blob = blob, .digest = digest};
    stream->input = allocated(malloc(2 * BLOB_CHUNK));
    stream->inflated = stream->input + BLOB_CHUNK;
    if (inflateInit2(&stream->gzip, GZIP_WINDOW_BITS) != Z_OK)
        return fail_no_memory(error);
    if (digest) {
        TRY(digest_check_form(digest, error));
        stream->hash = digest_begin(digest);
    }
    TRY(open_decompressor(stream, error));

    stream->tar = allocated(archive_read_new());
    archive_read_support_format_tar(stream->tar);
    archive_read_support_format_empty(stream->tar);
    if (archive_read_open(stream->tar, stream, NULL, feed_tar, NULL) == ARCHIVE_OK)
        return THAW_OK;
    if (stream->failure.code != THAW_OK)
        return stream_fail(stream, error);
    return fail(error, THAW_E_CORRUPT,
                "it is not a tar archive, plain or compressed with gzip, zstd, xz or bzip2");
}

int32_t stream_fail(const struct stream *stream, thaw_error *error)
{
    return explain(stream, stream->tar, error);
}

bool stream_is_padding(const void *data)
{
    return data == padding;
}

int32_t stream_finish(struct stream *stream, thaw_error *error)
{
    const void *data;
    while (!stream->has_ended) {
        if (feed_tar(stream->tar, stream, &data) < 0)
            return stream_fail(stream, error);
    }
    if (!stream->hash)
        return THAW_OK;
    return error_prefix(error, digest_compare(stream->hash, stream->digest, error),
                        "once decompressed");
}

void stream_close(struct stream *stream)
{
    archive_read_free(stream->tar);
    archive_read_free(stream->decompressor);
    inflateEnd(&stream->gzip);
    EVP_MD_CTX_free(stream->hash);
    free(stream->input);
}
