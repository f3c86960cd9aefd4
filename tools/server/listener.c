/* The listening socket, and libmicrohttpd's daemon on it. */
#include <netdb.h>

#include "base/files.h"
#include "tools/server/request.h"

#define CONNECTIONS_MAX 4096
#define CONNECTION_MEMORY (128 << 10)
#define THREAD_STACK_SIZE MIB
#define PEM_SIZE_MAX (64 << 10)
/* How long a connection may be silent before it has shown a key or a token. */
#define STRANGER_SECONDS 20U

static struct MHD_Daemon *listener;

static int32_t open_socket(int *fd, thaw_error *error)
{
    AUTO_FREE char *port = formatted("%d", server.port);
    struct addrinfo *address, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST};
    if (getaddrinfo(server.host, port, &hints, &address) != 0)
        return fail_invalid(error, "'%s' is not an IP address", server.host);
    *fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool listens = setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                   bind(*fd, address->ai_addr, address->ai_addrlen) == 0 &&
                   listen(*fd, CONNECTIONS_MAX) == 0 &&
                   getsockname(*fd, address->ai_addr, &address->ai_addrlen) == 0;
    /* IPv6 has its port in the same place. */
    server.port = ntohs(((struct sockaddr_in *)address->ai_addr)->sin_port);
    freeaddrinfo(address);
    return listens ? THAW_OK
                   : fail_system(error, "cannot listen on port %s of %s", port, server.host);
}

static int32_t read_pem(const char *path, char text[PEM_SIZE_MAX], thaw_error *error)
{
    return read_text(path, text, PEM_SIZE_MAX) ? THAW_OK
                                               : fail_system(error, "cannot read %s", path);
}

int32_t http_start(thaw_error *error)
{
    static char certificate[PEM_SIZE_MAX], key[PEM_SIZE_MAX];
    bool has_tls = server.tls_key_file;
    int fd;
    if (has_tls) {
        TRY(read_pem(server.tls_certificate_file, certificate, error));
        TRY(read_pem(server.tls_key_file, key, error));
    }
    TRY(open_socket(&fd, error));
    /* Without one, the SDKs would make up host names under their vendor's domain. */
    if (!server.domain)
        server.domain = formatted("localhost:%d", server.port);
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, fd, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, STRANGER_SECONDS, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY, NULL},
        {MHD_OPTION_THREAD_STACK_SIZE, THREAD_STACK_SIZE, NULL},
        {MHD_OPTION_URI_LOG_CALLBACK, (intptr_t)http_on_url, NULL},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)http_on_end, NULL},
        {has_tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, certificate},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, key},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC |
                     MHD_ALLOW_UPGRADE | (has_tls ? MHD_USE_TLS : 0);
    listener = MHD_start_daemon(flags, 0, NULL, NULL, http_on_request, NULL, MHD_OPTION_ARRAY,
                                options, MHD_OPTION_END);
    if (!listener && has_tls)
        return fail_invalid(error, "%s and %s are not a certificate and its key in PEM",
                            server.tls_certificate_file, server.tls_key_file);
    return listener ? THAW_OK : fail_system(error, "cannot start the HTTP server");
}

void http_stop(void)
{
    MHD_stop_daemon(listener);
}
