/* Reads a blob as a tar archive, compressed or not. */
#ifndef IMAGE_STREAM_H
#define IMAGE_STREAM_H

#include <archive.h>
#include <zlib.h>

#include "image/blob.h"

/* The blob passes through `gzip` if need be, then `decompressor` and `hash`, to `tar`. */
struct stream {
    struct job *job;
    struct blob blob;
    z_stream gzip;
    bool is_gzip;
    bool is_within_member; /* of gzip's */
    struct archive *decompressor;
    bool has_ended;
    const char *digest;
    EVP_MD_CTX *hash;
    uint64_t length; /* decompressed so far */
    struct archive *tar;
    thaw_error failure; /* of any stage before `tar` */
    uint8_t *input;
    uint8_t *inflated;
};

/* `digest`, which may be NULL, is of the decompressed bytes. Close it even after a failure. */
int32_t stream_open(struct stream *stream, struct job *job, struct blob blob, const char *digest,
                    thaw_error *error);

/* Says why a call on `tar` failed. */
int32_t stream_fail(const struct stream *stream, thaw_error *error);

/* Whether data from `tar` was made up in place of missing padding, and so is itself missing. */
bool stream_is_padding(const void *data);

/* Reads what follows the archive's end, and checks the digest. */
int32_t stream_finish(struct stream *stream, thaw_error *error);
void stream_close(struct stream *stream);

#endif
