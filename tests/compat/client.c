/*
 * A program written against the header of the first release, commit 0d62924.
 *
 *     client make PROBE DISK   fills $THAW_HOME; release_1/store.tar.gz was made so, by that
 * release client use NAME...       resumes each sandbox, and prints what it finds
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/compat/release_1/thaw.h"
#include "wire/probe.h"

#define PATIENCE_MS 300000
#define PAGES 10
#define GUEST_PORT 80
#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

static thaw_store *store;
static thaw_error error;

static void check(int32_t code)
{
    if (code != THAW_OK) {
        fprintf(stderr, "%s: %s\n", thaw_error_name(code), error.message);
        exit(EXIT_FAILURE);
    }
}

/* The probe counts the request, stores the count in its pages, and sums what they held. */
static struct probe_reply ask(thaw_sandbox *sandbox)
{
    struct probe_request request = {.operation = PROBE_WRITE, .amount = PAGES};
    struct probe_reply reply;
    int32_t fd;
    check(thaw_vsock_connect(sandbox, PROBE_PORT, PATIENCE_MS, &fd, &error));
    if (write(fd, &request, sizeof request) != sizeof request ||
        recv(fd, &reply, sizeof reply, MSG_WAITALL) != sizeof reply)
        abort();
    close(fd);
    return reply;
}

static void make(const char *probe, const char *disk_path)
{
    thaw_disk disk = {.size = sizeof disk, .path = disk_path};
    thaw_secret secret = {.size = sizeof secret, .name = "API_KEY", .host = "api.example.test"};
    thaw_network_options network = {.size = sizeof network,
                                    .allow = LIST("*.example.test:443", "192.0.2.0/24"),
                                    .deny = LIST("bad.example.test"),
                                    .publish = LIST("8080:80"),
                                    .secrets = (const thaw_secret *const[]){&secret, NULL},
                                    .bytes_per_second = 5000000};
    thaw_sandbox_options options = {.size = sizeof options,
                                    .flags = THAW_SANDBOX_OWN_AGENT,
                                    .kernel = probe,
                                    .memory_bytes = 64 << 20,
                                    .disks = (const thaw_disk *const[]){&disk, NULL},
                                    .env = LIST("MODE=test"),
                                    .workdir = "/srv",
                                    .user = "1000",
                                    .max_output_bytes = 1000000,
                                    .disk_bytes_per_second = 2000000,
                                    .lifetime_ms = 3000000,
                                    .idle_ms = 4000000,
                                    .required_jail = THAW_JAIL_SECCOMP,
                                    .network = &network};
    thaw_sandbox *sandbox;
    check(thaw_sandbox_create(store, &options, &sandbox, &error));
    check(thaw_sandbox_set_label(sandbox, "owner", "nightly", &error));
    ask(sandbox);
    check(thaw_sandbox_snapshot(sandbox, "mark", PATIENCE_MS, &error));
    check(thaw_sandbox_save(sandbox, "box", PATIENCE_MS, &error));
    ask(sandbox);
    check(thaw_sandbox_suspend(sandbox, NULL, PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
    check(thaw_store_fork(store, "box", "copy", PATIENCE_MS, &error));
}

static void use(const char *name)
{
    thaw_sandbox *sandbox, *copy;
    thaw_usage usage = {.size = sizeof usage};
    uint32_t port = 0;
    char *owner;
    check(thaw_store_label(store, name, "owner", &owner, &error));
    check(thaw_sandbox_open(store, name, NULL, &sandbox, &error));
    check(thaw_sandbox_usage(sandbox, &usage, &error));
    thaw_network_port(sandbox, GUEST_PORT, &port, NULL);
    struct probe_reply reply = ask(sandbox);
    check(thaw_sandbox_fork(sandbox, 1, &copy, PATIENCE_MS, &error));
    printf("%s: owner %s, %d MiB, port %u, count %d, sum %d, fork's count %d\n", name, owner,
           (int)(usage.memory_bytes >> 20), port, (int)reply.counter, (int)reply.value,
           (int)ask(copy).counter);
    check(thaw_sandbox_suspend(sandbox, NULL, PATIENCE_MS, &error));
    thaw_sandbox_destroy(copy);
    thaw_sandbox_destroy(sandbox);
    thaw_free(owner);
}

int main(int argc, char **argv)
{
    check(thaw_store_open(NULL, &store, &error));
    if (argc == 4 && strcmp(argv[1], "make") == 0)
        make(argv[2], argv[3]);
    for (int i = 2; i < argc && strcmp(argv[1], "use") == 0; i++)
        use(argv[i]);
    thaw_store_close(store);
    return EXIT_SUCCESS;
}
