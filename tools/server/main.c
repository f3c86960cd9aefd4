/*
 * A program of its own, so that the other commands need not load an HTTP and a TLS library.
 * `thaw serve` checks the options and passes them on as one JSON object.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "tools/common/host.h"
#include "tools/server/request.h"

#define TICK_MS 100
/* A server that was just killed may take a moment to let go. */
#define LOCK_WAIT_MS 3000

static int32_t read_settings(const char *text, thaw_error *error)
{
    static json_t *json; /* `server` points into it */
    json = json_loads(text, 0, NULL);
    if (json_unpack(json, "{s:s, s:i, s?s, s:s, s?s, s?s, s:b, s:b}", "host", &server.host, "port",
                    &server.port, "key_file", &server.key_file, "from", &server.from, "resolver",
                    &server.resolver, "ca_file", &server.ca_file, "network", &server.has_network,
                    "quiet", &server.is_quiet))
        return fail_invalid(error, "this program is started by 'thaw serve'");
    server.domain = text_of(json, "domain");
    server.tls_certificate_file = text_of(json, "tls_cert");
    server.tls_key_file = text_of(json, "tls_key");
    server.log_file = text_of(json, "log");
    server.audit_folder = text_of(json, "audit_dir");
    server.required_jail = (int)number_of(json, "required_jail", 0);
    server.pool_size = (int)number_of(json, "pool", 0);
    server.cpus = (int)number_of(json, "cpus", 0);
    server.max_cpus = (int)number_of(json, "max_cpus", 0);
    server.max_sandboxes = (int)number_of(json, "max_sandboxes", 0);
    server.memory_bytes = number_of(json, "memory", 0);
    server.disk_bytes = number_of(json, "disk", 0);
    server.max_memory_bytes = number_of(json, "max_memory", 0);
    server.max_request_bytes = number_of(json, "max_request", 0);
    server.max_upload_bytes = number_of(json, "max_upload", 0);
    server.idle_ms = number_of(json, "idle_ms", 0);
    return THAW_OK;
}

static void show_progress(void *context, const char *message)
{
    (void)context;
    server_notice("%s", message);
}

/* The lock lasts as long as the process. */
static int32_t lock_folder(thaw_error *error)
{
    AUTO_FREE char *path = formatted("%s/lock", server.folder);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return fail_system(error, "cannot open %s", path);
    for (int waited_ms = 0; flock(fd, LOCK_EX | LOCK_NB) != 0; waited_ms += TICK_MS) {
        if (waited_ms >= LOCK_WAIT_MS)
            return fail_invalid(error, "another server uses %s; give each its own THAW_HOME",
                                thaw_store_path(server.store));
        poll(NULL, 0, TICK_MS);
    }
    return THAW_OK;
}

static int32_t prepare(thaw_error *error)
{
    thaw_store_options options = {.size = sizeof options, .progress = show_progress};
    raise_descriptor_limit();
    TRY(thaw_store_open(&options, &server.store, error));
    server.folder = formatted("%s/server", thaw_store_path(server.store));
    TRY(make_directories(server.folder, error));
    TRY(lock_folder(error));
    if (!server.key_file)
        server.key_file = formatted("%s/key", server.folder);
    TRY(load_key(error));
    TRY(log_open(error));
    if (server.audit_folder)
        TRY(make_directories(server.audit_folder, error));
    TRY(profiles_load(record_add_stored, error));
    drafts_sweep();
    return spares_start(error);
}

/* A blocked signal is queued even if it is ignored, which would undo nohup. */
static void add_unless_ignored(sigset_t *signals, int number)
{
    struct sigaction action;
    if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
        sigaddset(signals, number);
}

static int32_t serve(thaw_error *error)
{
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    add_unless_ignored(&stops, SIGINT);
    add_unless_ignored(&stops, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &stops, NULL);
    signal(SIGPIPE, SIG_IGN);

    TRY(prepare(error));
    int32_t status = http_start(error);
    if (status != THAW_OK) {
        keeper_close();
        spares_stop();
        return status;
    }
    log_event("server", json_pack("{s:s, s:i}", "state", "listening", "port", server.port));
    bool is_ipv6 = strchr(server.host, ':');
    server_notice("listening on %s://%s%s%s:%d with the key in %s", http_scheme(),
                  is_ipv6 ? "[" : "", server.host, is_ipv6 ? "]" : "", server.port,
                  server.key_file);
    while (sigtimedwait(&stops, NULL, &(struct timespec){.tv_nsec = TICK_MS * NS_PER_MS}) < 0)
        keeper_look_around();

    server_notice("suspending the sandboxes");
    int unsaved = keeper_close();
    websockets_await_end();
    http_stop();
    spares_stop();
    log_event("server", json_pack("{s:s}", "state", "stopped"));
    if (unsaved)
        return fail(error, THAW_E_SYSTEM, "%d of the sandboxes could not be saved", unsaved);
    return THAW_OK;
}

int main(int argc, char **argv)
{
    thaw_error error;
    memory_exit_on_failure(STATUS_THAW_FAILED);
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    if (read_settings(argc == 2 ? argv[1] : "", &error) == THAW_OK && serve(&error) == THAW_OK)
        return 0;
    report_failure(&error);
    return STATUS_THAW_FAILED;
}
