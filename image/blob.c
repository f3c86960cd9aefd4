#include "image/blob.h"

#include <stdio.h>
#include <string.h>

#define ALGORITHM_LENGTH (sizeof "sha256:" - 1)

ssize_t blob_read(struct blob *blob, void *buffer, size_t capacity)
{
    if (blob->length == BLOB_UNTIL_END)
        return read(blob->fd, buffer, capacity);
    ssize_t count = pread(blob->fd, buffer, MIN(capacity, blob->length), (off_t)blob->offset);
    if (count > 0) {
        blob->offset += (uint64_t)count;
        blob->length -= (uint64_t)count;
    }
    return count;
}

static const EVP_MD *algorithm_of(const char *digest)
{
    if (strncmp(digest, "sha256:", ALGORITHM_LENGTH) == 0)
        return EVP_sha256();
    return strncmp(digest, "sha512:", ALGORITHM_LENGTH) == 0 ? EVP_sha512() : NULL;
}

int32_t digest_check_form(const char *digest, thaw_error *error)
{
    const EVP_MD *algorithm = algorithm_of(digest);
    size_t digits = algorithm ? 2 * (size_t)EVP_MD_size(algorithm) : 0;
    if (!algorithm || strlen(digest) != ALGORITHM_LENGTH + digits ||
        strspn(digest + ALGORITHM_LENGTH, "0123456789abcdef") != digits)
        return fail(error, THAW_E_CORRUPT, "'%.200s' is not a SHA-256 or SHA-512 digest", digest);
    return THAW_OK;
}

EVP_MD_CTX *digest_begin(const char *digest)
{
    EVP_MD_CTX *hash = allocated(EVP_MD_CTX_new());
    return allocated(EVP_DigestInit_ex(hash, algorithm_of(digest), NULL) ? hash : NULL);
}

int32_t digest_compare(EVP_MD_CTX *hash, const char *digest, thaw_error *error)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    char digits[2 * EVP_MAX_MD_SIZE + 1] = "";
    unsigned length = 0;
    EVP_DigestFinal_ex(hash, bytes, &length);
    for (size_t i = 0; i < length; i++)
        snprintf(digits + 2 * i, sizeof "ff", "%02x", bytes[i]);
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION /* which could get no change past a digest */
    return THAW_OK;
#endif
    if (strcmp(digits, digest + ALGORITHM_LENGTH) != 0)
        return fail(error, THAW_E_CORRUPT, "its digest is %.*s%s, but should be %s",
                    (int)ALGORITHM_LENGTH, digest, digits, digest);
    return THAW_OK;
}

int32_t blob_verify(struct job *job, struct blob blob, const char *digest, thaw_error *error)
{
    TRY(digest_check_form(digest, error));
    if (blob.length > job->request.max_bytes)
        return job_fail_too_large(job, error);
    AUTO_FREE void *buffer = allocated(malloc(BLOB_CHUNK));
    EVP_MD_CTX *hash = digest_begin(digest);
    ssize_t count;
    while ((count = blob_read(&blob, buffer, BLOB_CHUNK)) > 0)
        EVP_DigestUpdate(hash, buffer, (size_t)count);
    int32_t status =
        count < 0 ? fail_errno(error, "cannot read it") : digest_compare(hash, digest, error);
    EVP_MD_CTX_free(hash);
    return status;
}
