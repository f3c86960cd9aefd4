#include "lib/network/trust.h"

#include <fcntl.h>
#include <string.h>

#include "base/io.h"
#include "base/string_list.h"
#include "wire/guest.h"

#define EXTENDED_FOLDER "/run/thaw"
#define CA_FILE_MAX (4 * MIB)
#define HOST_FILE_MAX MIB
#define READ_BYTES (16 * KIB)
#define ANSWER_MS 15000
#define PEM_BEGIN "-----BEGIN "
#define PEM_END "-----END "

/* Many clients bring a list of CAs of their own, so the system's bundle is not enough. */
static const struct variable {
    const char *name;
    const char *usual;    /* its value if the sandbox has none, or NULL to leave it unset */
    const char *fallback; /* the variable that its client would otherwise have read */
} variables[] = {
    {"SSL_CERT_FILE", GUEST_CA_BUNDLE, NULL},
    {"CURL_CA_BUNDLE", GUEST_CA_BUNDLE, "SSL_CERT_FILE"},
    {"REQUESTS_CA_BUNDLE", GUEST_CA_BUNDLE, "CURL_CA_BUNDLE"},
    {"NODE_EXTRA_CA_CERTS", GUEST_CA_FILE, NULL},
    {.name = "AWS_CA_BUNDLE"},
    {.name = "CARGO_HTTP_CAINFO"},
    {.name = "DENO_CERT"},
    {.name = "GIT_SSL_CAINFO"},
    {.name = "NPM_CONFIG_CAFILE"},
    {.name = "npm_config_cafile"},
    {.name = "PIP_CERT"},
};

struct extension {
    thaw_sandbox *sandbox;
    const thaw_store *store;
    bool is_paused;
    const char *gateway_certificate;
    deadline_t deadline;
};

static void close_file(thaw_file **file)
{
    thaw_file_close(*file);
}
#define AUTO_CLOSE_FILE __attribute__((cleanup(close_file)))

static thaw_file_options as_root(const struct extension *extension, uint32_t flags)
{
    return (thaw_file_options){.size = sizeof(thaw_file_options),
                               .flags = flags,
                               .user = "0",
                               .timeout_ms = MAX(deadline_left_ms(extension->deadline), 1)};
}

static int32_t read_file(const struct extension *extension, const char *path, struct buffer *text,
                         thaw_error *error)
{
    AUTO_CLOSE_FILE thaw_file *file = NULL;
    thaw_file_options options = as_root(extension, 0);
    char piece[READ_BYTES];
    uint64_t length;
    TRY(thaw_file_open(extension->sandbox, path, &options, &file, error));
    do {
        TRY(thaw_file_read(file, piece, sizeof piece, deadline_left_ms(extension->deadline),
                           &length, error));
        buffer_add(text, piece, length);
        if (text->length > CA_FILE_MAX)
            return fail(error, THAW_E_LIMIT, "it is larger than %llu MiB", CA_FILE_MAX / MIB);
    } while (length > 0 && !text->failed);
    return text->failed ? fail_no_memory(error) : THAW_OK;
}

/* A command that is running may read the file at any moment, so it is never seen half written. */
static int32_t replace_file(const struct extension *extension, const char *path, const char *text,
                            thaw_error *error)
{
    AUTO_CLOSE_FILE thaw_file *file = NULL;
    thaw_file_options options = as_root(extension, THAW_FILE_PARENTS);
    path_t draft;
    path_format(draft, "%s.%d", path, gettid());
    TRY(thaw_file_create(extension->sandbox, draft, &options, &file, error));
    for (uint64_t left = strlen(text), written; left > 0; text += written, left -= written)
        TRY(thaw_file_write(file, text, left, deadline_left_ms(extension->deadline), &written,
                            error));
    TRY(thaw_file_finish(file, deadline_left_ms(extension->deadline), error));
    options = as_root(extension, 0);
    return thaw_file_move(extension->sandbox, draft, path, &options, error);
}

/* Everyone may read the copy, and the original may also hold a private key. */
static void append_certificates(struct buffer *copy, const char *pem)
{
    const char *begin, *end;
    while ((begin = strstr(pem, PEM_BEGIN)) && (end = strstr(begin, PEM_END))) {
        pem = end + strcspn(end, "\r\n");
        if (starts_with(begin, PEM_BEGIN "CERTIFICATE-") ||
            starts_with(begin, PEM_BEGIN "TRUSTED CERTIFICATE-")) {
            buffer_add(copy, begin, pem - begin);
            buffer_add(copy, "\n", 1);
        }
    }
}

int32_t trust_read_host_file(const char *path, struct buffer *pem, thaw_error *error)
{
    uint64_t size;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || !io_size(fd, &size))
        return fail_errno(error, "cannot read the CA file %s", path);
    if (size > HOST_FILE_MAX)
        return fail(error, THAW_E_LIMIT, "the CA file %s is larger than 1 MiB", path);
    AUTO_FREE char *text = calloc(size + 1, 1);
    if (!text || !io_read_at(fd, text, size, 0))
        return fail_errno(error, "cannot read the CA file %s", path);
    append_certificates(pem, text);
    return THAW_OK;
}

/* Makes the file `extended` hold the certificates of the file `own`, and the gateway's. */
static int32_t extend(const struct extension *extension, const char *own, const char *extended,
                      thaw_error *error)
{
    AUTO_BUFFER struct buffer original = {0};
    AUTO_BUFFER struct buffer wanted = {0};
    AUTO_BUFFER struct buffer present = {0};
    if (extension->is_paused)
        return fail_invalid(error, "the sandbox is paused");
    TRY(read_file(extension, own, &original, error));
    append_certificates(&wanted, buffer_text(&original));
    if (wanted.length == 0 && !wanted.failed)
        return fail_invalid(error, "it holds no certificate in PEM");
    buffer_add_text(&wanted, extension->gateway_certificate);
    if (wanted.failed)
        return fail_no_memory(error);
    if (read_file(extension, extended, &present, NULL) == THAW_OK &&
        strcmp(buffer_text(&present), buffer_text(&wanted)) == 0)
        return THAW_OK;
    return replace_file(extension, extended, buffer_text(&wanted), error);
}

/* The CA file that the variable's client reads in a sandbox with no secret, or NULL. */
static const char *own_file(const struct guest *guest, const struct variable *variable)
{
    const char *const *env = CONST_STRINGS(guest->defaults->env);
    const char *path = strings_get(env, variable->name);
    if ((!path || !*path) && variable->fallback)
        path = strings_get(env, variable->fallback);
    return path && *path ? path : NULL;
}

/* Gives a file with both `own`'s CAs and the gateway's, which may be in `extended`, or NULL. */
static const char *stand_in_for(const struct extension *extension, const char *own,
                                const char *variable, path_t extended)
{
    thaw_error error;
    if (strcmp(own, GUEST_CA_BUNDLE) == 0)
        return GUEST_CA_BUNDLE;
    path_format(extended, EXTENDED_FOLDER "/%s.pem", variable);
    if (extend(extension, own, extended, &error) == THAW_OK)
        return extended;
    store_progress(extension->store,
                   "cannot join the CAs of $%s with the one that secrets need: %s", variable,
                   error.message);
    return NULL;
}

bool trust_add_env(struct guest *guest, const thaw_store *store, bool is_paused,
                   const char *gateway_certificate, char ***env)
{
    struct extension extension = {guest_handle(guest), store, is_paused, gateway_certificate,
                                  deadline_after_ms(ANSWER_MS)};
    char **stand_ins = NULL; /* by the sandbox's own file, which many variables may name */
    bool is_whole = true;
    for (size_t i = 0; is_whole && i < COUNT_OF(variables); i++) {
        path_t extended;
        const char *own = own_file(guest, &variables[i]);
        if (own && !strings_get(CONST_STRINGS(stand_ins), own))
            is_whole = strings_set(
                &stand_ins, own, stand_in_for(&extension, own, variables[i].name, extended) ?: "");
        const char *stand_in = own ? strings_get(CONST_STRINGS(stand_ins), own) : NULL;
        const char *value = stand_in && *stand_in ? stand_in : variables[i].usual;
        is_whole &= !value || strings_set(env, variables[i].name, value);
    }
    strings_free(stand_ins);
    return is_whole;
}
