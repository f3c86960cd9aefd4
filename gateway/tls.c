#include "gateway/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "base/io.h"
#include "base/memory.h"
#include "gateway/report.h"
#include "wire/gateway.h"

#define DAY (24L * 60 * 60)
/* Well before now, as a guest's clock may be a little behind. */
#define VALID_SINCE (-7 * DAY)
#define CA_VALID_FOR (3650 * DAY)
#define LEAF_VALID_FOR (90 * DAY)
#define TRUSTED_FILE_MAX (16 * MIB)
#define HTTP_1_1 "\x08http/1.1"

static uint8_t seed[GATEWAY_SEED_BYTES];
static EVP_PKEY *ca_key;
static X509 *ca;
static EVP_PKEY *leaf_key;
static SSL_CTX *guest_context;
static SSL_CTX *server_context;
static int trusted[GATEWAY_FDS_MAX];
static size_t trusted_count;

bool tls_set_seed(const char *hex)
{
    size_t length;
    return OPENSSL_hexstr2buf_ex(seed, sizeof seed, &length, hex, '\0') && length == sizeof seed;
}

void tls_set_trusted(int *fds, size_t count)
{
    while (trusted_count > 0)
        close_fd(&trusted[--trusted_count]);
    for (; trusted_count < count; trusted_count++)
        trusted[trusted_count] = take_fd(&fds[trusted_count]);
    SSL_CTX_free(TAKE_POINTER(server_context));
}

/* The seed becomes a P-256 key in DER, from which OpenSSL works out the public half. */
static EVP_PKEY *key_from_seed(void)
{
    static const uint8_t before[] = {0x30, 0x31, 2, 1, 1, 4, GATEWAY_SEED_BYTES};
    static const uint8_t curve[] = {0xa0, 10, 6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7};
    uint8_t der[sizeof before + sizeof seed + sizeof curve];
    memcpy(mempcpy(mempcpy(der, before, sizeof before), seed, sizeof seed), curve, sizeof curve);
    der[sizeof before] >>= 1; /* below the curve's order */
    const uint8_t *next = der;
    return d2i_PrivateKey(EVP_PKEY_EC, NULL, &next, sizeof der);
}

struct extension {
    int id;
    const char *value;
};

static bool add_extensions(X509 *certificate, const struct extension *extensions)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, ca ? ca : certificate, certificate, NULL, NULL, 0);
    bool added = true;
    for (; added && extensions->value; extensions++) {
        X509_EXTENSION *made =
            X509V3_EXT_conf_nid(NULL, &context, extensions->id, extensions->value);
        added = made && X509_add_ext(certificate, made, -1);
        X509_EXTENSION_free(made);
    }
    return added;
}

/* The first one that is made is the CA's own. */
static X509 *make_certificate(const char *subject, EVP_PKEY *key, long lifetime,
                              const struct extension *extensions)
{
    uint64_t serial;
    X509 *made = X509_new();
    if (made && RAND_bytes((uint8_t *)&serial, sizeof serial) == 1 &&
        X509_set_version(made, X509_VERSION_3) &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial | 1) &&
        X509_gmtime_adj(X509_getm_notBefore(made), VALID_SINCE) &&
        X509_gmtime_adj(X509_getm_notAfter(made), lifetime) &&
        X509_NAME_add_entry_by_NID(X509_get_subject_name(made), NID_commonName, MBSTRING_ASC,
                                   (const uint8_t *)subject, -1, -1, 0) &&
        X509_set_issuer_name(made, X509_get_subject_name(ca ? ca : made)) &&
        X509_set_pubkey(made, key) && add_extensions(made, extensions) &&
        X509_sign(made, ca_key, EVP_sha256()))
        return made;
    X509_free(made);
    return NULL;
}

char *tls_certificate(void)
{
    static const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign"},
        {NID_subject_key_identifier, "hash"},
        {0}};
    /* Its configuration file is outside the jail. */
    OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
    if (!ca_key)
        ca_key = key_from_seed();
    if (ca_key && !ca)
        ca = make_certificate("thaw sandbox CA", ca_key, CA_VALID_FOR, extensions);
    BIO *memory = BIO_new(BIO_s_mem());
    char *text = NULL;
    if (ca && memory && PEM_write_bio_X509(memory, ca)) {
        long length = BIO_get_mem_data(memory, &text);
        text = strndup(text, length);
    }
    BIO_free(memory);
    return text;
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context)
        abort();
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* HTTP's own framing tells whether a message was cut short. */
    SSL_CTX_set_options(context,
                        SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    return context;
}

static int check_server_name(SSL *tls, int *alert, void *unused)
{
    (void)unused;
    const struct destination *to = SSL_get_app_data(tls);
    const char *asked = SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name);
    char name[NET_NAME_SIZE];
    bool is_name = asked && net_name_normalize(asked, strlen(asked), name);
    if (!asked || (is_name ? strcmp(name, to->name) == 0 : !to->name[0]))
        return SSL_TLSEXT_ERR_OK;
    struct reason reason;
    char text[INET6_ADDRSTRLEN];
    refuse(&reason, "other_host", "the connection to %s asked for %s", destination_host(to, text),
           is_name ? name : "a malformed name");
    report_denial("tls", to, &reason);
    *alert = SSL_AD_ACCESS_DENIED;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int choose_protocol(SSL *tls, const uint8_t **chosen, uint8_t *chosen_length,
                           const uint8_t *offered, unsigned length, void *unused)
{
    (void)tls, (void)unused;
    int found = SSL_select_next_proto((uint8_t **)chosen, chosen_length, (const uint8_t *)HTTP_1_1,
                                      strlen(HTTP_1_1), offered, length);
    return found == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static X509 *make_leaf(const struct destination *to)
{
    char text[INET6_ADDRSTRLEN];
    char name[sizeof "DNS:" + NET_NAME_SIZE];
    snprintf(name, sizeof name, "%s:%s", to->name[0] ? "DNS" : "IP", destination_host(to, text));
    struct extension extensions[] = {{NID_subject_alt_name, name},
                                     {NID_key_usage, "critical,digitalSignature"},
                                     {NID_ext_key_usage, "serverAuth"},
                                     {NID_authority_key_identifier, "keyid"},
                                     {0}};
    if (!leaf_key)
        leaf_key = EVP_EC_gen("P-256");
    return ca && leaf_key ? make_certificate("thaw gateway", leaf_key, LEAF_VALID_FOR, extensions)
                          : NULL;
}

SSL *tls_for_guest(int fd, const struct destination *to)
{
    if (!guest_context) {
        guest_context = new_context(TLS_server_method());
        SSL_CTX_set_tlsext_servername_callback(guest_context, check_server_name);
        SSL_CTX_set_alpn_select_cb(guest_context, choose_protocol, NULL);
    }
    X509 *leaf = make_leaf(to);
    SSL *tls = SSL_new(guest_context);
    if (leaf && tls && SSL_use_certificate(tls, leaf) && SSL_use_PrivateKey(tls, leaf_key) &&
        SSL_set_fd(tls, fd) && SSL_set_app_data(tls, (void *)to))
        SSL_set_accept_state(tls);
    else
        SSL_free(TAKE_POINTER(tls));
    X509_free(leaf);
    return tls;
}

static void load_trusted(X509_STORE *store, int fd)
{
    uint64_t size;
    if (!io_size(fd, &size) || size > TRUSTED_FILE_MAX)
        return;
    AUTO_FREE char *text = allocate(size + 1);
    BIO *memory = io_read_at(fd, text, size, 0) ? BIO_new_mem_buf(text, size) : NULL;
    for (X509 *one; memory && (one = PEM_read_bio_X509_AUX(memory, NULL, NULL, ""));) {
        X509_STORE_add_cert(store, one);
        X509_free(one);
    }
    BIO_free(memory);
}

SSL *tls_for_server(int fd, const struct destination *to)
{
    if (!server_context) {
        server_context = new_context(TLS_client_method());
        SSL_CTX_set_verify(server_context, SSL_VERIFY_PEER, NULL);
        SSL_CTX_set_alpn_protos(server_context, (const uint8_t *)HTTP_1_1, strlen(HTTP_1_1));
        for (size_t i = 0; i < trusted_count; i++)
            load_trusted(SSL_CTX_get_cert_store(server_context), trusted[i]);
    }
    char text[INET6_ADDRSTRLEN];
    SSL *tls = SSL_new(server_context);
    if (tls && SSL_set_fd(tls, fd) && SSL_set1_host(tls, destination_host(to, text)) &&
        (!to->name[0] || SSL_set_tlsext_host_name(tls, to->name)))
        SSL_set_connect_state(tls);
    else
        SSL_free(TAKE_POINTER(tls));
    return tls;
}

static const char *last_error(void)
{
    return ERR_reason_error_string(ERR_peek_last_error()) ?: "the connection ended";
}

void tls_explain_server(SSL *tls, const struct destination *to, struct reason *reason)
{
    long verdict = SSL_get_verify_result(tls);
    bool suspects_proxy = verdict != X509_V_OK && to->route.kind != ROUTE_DIRECT;
    refuse(reason, "unverified", "the server could not be verified, so nothing was sent: %s%s",
           verdict == X509_V_OK ? last_error() : X509_verify_cert_error_string(verdict),
           suspects_proxy ? "; if the proxy intercepts TLS, give its CA with --ca-file" : "");
}

void tls_report_guest(const struct destination *to)
{
    int cause = ERR_GET_REASON(ERR_peek_last_error());
    if (cause == 0 || cause == SSL_R_CALLBACK_FAILED)
        return;
    struct reason reason;
    refuse(&reason, "handshake",
           "for the host of a secret, a client must speak HTTP/1.1 and trust $SSL_CERT_FILE: %s",
           last_error());
    report_denial("tls", to, &reason);
}
