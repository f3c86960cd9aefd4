/* The API key, and the tokens that follow from it. */
#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/utf8.h"
#include "tools/server/server.h"

#define KEY_LENGTH_MIN 16
#define KEY_LENGTH_MAX 256
#define SPACES " \t\r\n"

static char key[KEY_LENGTH_MAX + 1];

static void write_hex(char *text, const uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        sprintf(text + 2 * i, "%02x", bytes[i]);
}

void make_id(char id[ID_LENGTH + 1])
{
    uint8_t bytes[ID_LENGTH / 2];
    if (getentropy(bytes, sizeof bytes) != 0)
        abort();
    write_hex(id, bytes, sizeof bytes);
}

static int32_t make_key(thaw_error *error)
{
    char first[ID_LENGTH + 1], second[ID_LENGTH + 1];
    make_id(first);
    make_id(second);
    /* Some versions of the SDKs insist on this form. */
    snprintf(key, sizeof key, "e2b_%s%s", first, second);
    return write_private_file(server.key_file, key, error);
}

int32_t load_key(thaw_error *error)
{
    FILE *file = fopen(server.key_file, "re");
    if (!file && errno == ENOENT)
        return make_key(error);
    if (!file)
        return fail_system(error, "cannot read %s", server.key_file);
    char content[2 * KEY_LENGTH_MAX];
    content[fread(content, 1, sizeof content - 1, file)] = '\0';
    fclose(file);

    const char *start = content + utf8_bom_length(content, strlen(content));
    start += strspn(start, SPACES);
    size_t length = 0;
    while (start[length] > ' ' && start[length] <= '~')
        length++;
    if (length < KEY_LENGTH_MIN || length > KEY_LENGTH_MAX ||
        start[length + strspn(start + length, SPACES)])
        return fail_invalid(error,
                            "%s must hold one key of %d to %d ASCII characters, with no space",
                            server.key_file, KEY_LENGTH_MIN, KEY_LENGTH_MAX);
    memcpy(key, start, length);
    return THAW_OK;
}

/* Comparing hashes hides the secret's length too. */
bool secrets_match(const char *offered, const char *secret)
{
    uint8_t theirs[SHA256_DIGEST_LENGTH], ours[SHA256_DIGEST_LENGTH];
    return offered && SHA256((const uint8_t *)offered, strlen(offered), theirs) &&
           SHA256((const uint8_t *)secret, strlen(secret), ours) &&
           CRYPTO_memcmp(theirs, ours, sizeof ours) == 0;
}

bool is_key(const char *offered)
{
    return secrets_match(offered, key);
}

struct digest keyed_digest(const char *purpose, const char *text)
{
    AUTO_FREE char *message = formatted("%s:%s", purpose, text);
    uint8_t hash[SHA256_DIGEST_LENGTH];
    struct digest digest;
    allocated(HMAC(EVP_sha256(), key, (int)strlen(key), (const uint8_t *)message, strlen(message),
                   hash, NULL));
    write_hex(digest.text, hash, sizeof hash);
    return digest;
}

struct digest sandbox_token(const char *id)
{
    return keyed_digest("token", id);
}

struct digest upload_signature(const char *files_hash)
{
    return keyed_digest("upload", files_hash);
}

struct digest url_signature(const char *text)
{
    uint8_t hash[SHA256_DIGEST_LENGTH];
    struct digest signature = {"v1_"};
    allocated(SHA256((const uint8_t *)text, strlen(text), hash));
    EVP_EncodeBlock((uint8_t *)strchr(signature.text, '\0'), hash, sizeof hash);
    *strchrnul(signature.text, '=') = '\0';
    return signature;
}
