/* What the parts of thaw-server share. `thaw serve` starts it; docs/e2b.md describes it. */
#ifndef TOOLS_SERVER_SERVER_H
#define TOOLS_SERVER_SERVER_H

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tools/common/command.h"
#include "tools/common/text.h"
#include "tools/server/wire.h"

/* The longest that a guest may take to answer, and that a save or a restore may take. */
#define GUEST_TIMEOUT_MS 60000
#define SAVE_TIMEOUT_MS 300000

/* Failures of the server's own, beside the THAW_E_ codes. */
enum {
    SERVER_E_UNAUTHORIZED = 100,
    SERVER_E_NO_SANDBOX,
    SERVER_E_FULL,
    SERVER_E_CLOSING,
    SERVER_E_PORT, /* a port in a sandbox gave no usable answer */
};

/* The options of `thaw serve`, with its defaults filled in. Constant once the server listens. */
struct settings {
    const char *host;
    int port;
    const char *key_file;
    const char *from;
    const char *resolver;
    const char *ca_file;
    const char *domain;
    const char *tls_certificate_file;
    const char *tls_key_file;
    const char *log_file;
    const char *audit_folder;
    int has_network;
    int is_quiet;
    int required_jail;
    int pool_size;
    int cpus;
    int max_cpus;
    int max_sandboxes;
    json_int_t memory_bytes;
    json_int_t disk_bytes;
    json_int_t max_memory_bytes;
    json_int_t max_request_bytes;
    json_int_t max_upload_bytes;
    json_int_t idle_ms;

    thaw_store *store;
    char *folder; /* the server's own, in the store's */
};

extern struct settings server;

#define server_notice(...) print_notice(server.is_quiet, __VA_ARGS__)

/* ---- util.c ---- */

int64_t wall_ms(void);
const char *http_scheme(void);

struct stored_name {
    char text[THAW_NAME_MAX + 1];
};

/* A sandbox's name in the store. */
struct stored_name stored_name(const char *id);

/* A string member, or NULL. */
const char *text_of(const json_t *object, const char *key);
json_int_t number_of(const json_t *object, const char *key, json_int_t otherwise);

/* An array's strings, as a list that ends with NULL. They stay the array's; free the list. */
const char **string_list(const json_t *array);

/* Turns an object of strings into an array of "NAME=value", which `env` then owns. */
int32_t read_variables(const json_t *object, json_t **env, thaw_error *error);

/* The reverse, from a list that may be NULL. */
json_t *variables_as_object(const char *const *pairs);

/* Replaces a file that only its owner may read, whole or not at all, even across a power cut. */
int32_t write_private_file(const char *path, const char *text, thaw_error *error);

/* Runs `run` on a thread that nobody waits for. */
int32_t start_detached(void *(*run)(void *), void *argument, thaw_error *error);

/* Runs a short command as root. The caller frees `output`; a status other than 0 is a failure. */
int32_t ask_guest(thaw_sandbox *sandbox, const char *const *argv, char **output, thaw_error *error);

/* ---- log.c ---- */

int32_t log_open(thaw_error *error);

/* Writes one line with the time, `event` and the members of `fields`, which it frees. */
void log_event(const char *event, json_t *fields);

/* ---- keys.c ---- */

enum {
    DIGEST_LENGTH = 64,
};

struct digest {
    char text[DIGEST_LENGTH + 1];
};

/* Reads the key, after making it if this is the first start. */
int32_t load_key(thaw_error *error);
bool is_key(const char *offered);

/* Takes the same time wherever the two differ. `offered` may be NULL. */
bool secrets_match(const char *offered, const char *secret);

/* An HMAC under the key. A sandbox's token is one, so no token is stored. */
struct digest keyed_digest(const char *purpose, const char *text);
struct digest sandbox_token(const char *id);
struct digest upload_signature(const char *files_hash);

/* What the SDKs put into a file's URL, given the text that they sign. */
struct digest url_signature(const char *text);

void make_id(char id[ID_LENGTH + 1]);

#endif
