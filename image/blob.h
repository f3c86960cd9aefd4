/* Stretches of bytes, and the digests that name them. */
#ifndef IMAGE_BLOB_H
#define IMAGE_BLOB_H

#include <openssl/evp.h>

#include "image/job.h"

#define BLOB_CHUNK (256 * KIB)
#define BLOB_UNTIL_END UINT64_MAX

struct blob {
    int fd;
    uint64_t offset;
    uint64_t length; /* with BLOB_UNTIL_END, `fd` is read from where it stands, and may be a pipe */
};

/* Takes bytes off the blob's front. Returns their number, 0 at the end, or -1 with errno. */
ssize_t blob_read(struct blob *blob, void *buffer, size_t capacity);

int32_t blob_verify(struct job *job, struct blob blob, const char *digest, thaw_error *error);

/* Refuses all but "sha256:HEX" and "sha512:HEX", so a digest is also safe as a path. */
int32_t digest_check_form(const char *digest, thaw_error *error);

/* For a digest of that form. Add the bytes with EVP_DigestUpdate. */
EVP_MD_CTX *digest_begin(const char *digest);
int32_t digest_compare(EVP_MD_CTX *hash, const char *digest, thaw_error *error);

#endif
