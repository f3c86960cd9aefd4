/* `thaw serve` reads its options, and then becomes thaw-server (tools/server/). */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/cli.h"

#define LOOPBACK "127.0.0.1"
#define DOMAIN_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-:"

struct serve_state {
    const char *host;
    uint32_t port;
    const char *key_file;
    const char *domain;
    const char *tls_certificate;
    const char *tls_key;
    const char *log;
    const char *audit_folder;
    uint32_t pool;
    uint64_t idle_ms;
    uint32_t max_sandboxes;
    uint32_t max_cpus;
    uint64_t max_memory;
    uint64_t max_request;
    uint64_t max_upload;
    thaw_network_options network;
    bool no_network;
    bool in_lab;
};
#define OWN(member) struct serve_state, member

static int32_t check_options(struct invocation *cli, thaw_error *error)
{
    struct serve_state *asked = cli->own;
    struct in6_addr address;
    if (inet_pton(AF_INET, asked->host, &address) != 1 &&
        inet_pton(AF_INET6, asked->host, &address) != 1)
        return fail_invalid(error, "--host: '%s' is not an IP address", asked->host);
    if (asked->in_lab && (strcmp(asked->host, LOOPBACK) != 0 || asked->port == 0))
        return fail_invalid(error, "the lab needs a fixed port of " LOOPBACK);
    if (!asked->tls_certificate != !asked->tls_key)
        return fail_invalid(error, "give --tls-cert and --tls-key together");
    if (asked->domain && (!*asked->domain || asked->domain[strspn(asked->domain, DOMAIN_LETTERS)]))
        return fail_invalid(error, "--domain: '%s' is not a name such as example.com:3000",
                            asked->domain);
    TRY(thaw_network_check(&asked->network, error));

    thaw_host_info host = {.size = sizeof host};
    TRY(thaw_host_probe(&host, error));
    if (host.kvm != THAW_KVM_HARDWARE && !asked->in_lab)
        return fail(error, THAW_E_NO_KVM,
                    "there is no hardware KVM here; add --lab to serve from the lab, which is "
                    "slower, and not a security boundary");
    return THAW_OK;
}

static char *settings_as_json(struct invocation *cli)
{
    struct serve_state *asked = cli->own;
    const thaw_sandbox_options *machine = &cli->machine;
    const struct {
        const char *key;
        uint64_t value;
    } numbers[] = {
        {"port", asked->port},
        {"pool", asked->pool},
        {"idle_ms", asked->idle_ms},
        {"cpus", machine->cpus},
        {"memory", machine->memory_bytes},
        {"disk", machine->disk_bytes},
        {"required_jail", machine->required_jail},
        {"max_sandboxes", asked->max_sandboxes},
        {"max_cpus", asked->max_cpus},
        {"max_memory", asked->max_memory},
        {"max_request", asked->max_request},
        {"max_upload", asked->max_upload},
    };
    json_auto_t *json = json_pack(
        "{s:s, s:s*, s:s, s:s*, s:s*, s:b, s:b}", "host", asked->host, "key_file", asked->key_file,
        "from", machine->from ?: "python", "resolver", asked->network.resolver, "ca_file",
        asked->network.ca_file, "network", !asked->no_network, "quiet", cli->quiet);
    if (json_object_update_new(json, json_pack("{s:s*, s:s*, s:s*, s:s*, s:s*}", "domain",
                                               asked->domain, "tls_cert", asked->tls_certificate,
                                               "tls_key", asked->tls_key, "log", asked->log,
                                               "audit_dir", asked->audit_folder)) != 0)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        json_object_set_new(json, numbers[i].key, json_integer((json_int_t)numbers[i].value));
    return json_dumps(json, JSON_COMPACT);
}

static int32_t start_server(struct invocation *cli, char *const argv[], thaw_error *error)
{
    struct serve_state *asked = cli->own;
    if (!argv[1])
        return fail_invalid(error, "the options must be UTF-8");
    if (!asked->in_lab || getenv("THAW_IN_LAB")) {
        execv(argv[0], argv);
        return fail_system(error, "cannot run %s", argv[0]);
    }
    notice(cli, "this runs in the lab: slower, and not a security boundary");
    cli->lab.network = !asked->no_network;
    cli->lab.ports[cli->lab.port_count++] = (uint16_t)asked->port;
    return enter_lab(cli, argv, error);
}

static int32_t serve(struct invocation *cli, thaw_error *error)
{
    char *support;
    TRY(thaw_support_dir(&support, error));
    char *program = formatted("%s/thaw-server", support);
    char *argv[] = {program, settings_as_json(cli), NULL};
    int32_t status = start_server(cli, argv, error);
    free(argv[1]);
    free(program);
    thaw_free(support);
    return status;
}

static const struct flag serve_options[] = {
    {"--host", "ADDRESS", "listen on this IP address (default " LOOPBACK ")", AS_TEXT(OWN(host))},
    {"--port", "N", "and on this port; 0 is any free one (default 3000)",
     AS_COUNT(OWN(port), 0, UINT16_MAX)},
    {"--key-file", "FILE", "the API key, made if missing (default $THAW_HOME/server/key)",
     AS_TEXT(OWN(key_file))},
    {"--domain", "NAME[:PORT]", "what get_host's names end with (default localhost:PORT)",
     AS_TEXT(OWN(domain))},
    {"--tls-cert", "FILE", "speak HTTPS, with this chain of certificates in PEM",
     AS_INPUT_FILE(OWN(tls_certificate))},
    {"--tls-key", "FILE", "and this key", AS_INPUT_FILE(OWN(tls_key))},
    {"--log", "FILE", "append JSON lines; - is stdout (default $THAW_HOME/server/log.jsonl)",
     AS_TEXT(OWN(log))},
    {"--audit-dir", "DIR", "write each sandbox's behaviour log to DIR/ID.jsonl",
     AS_TEXT(OWN(audit_folder))},
    {"--lab", NULL, "serve from the lab, for a host without hardware KVM", AS_SWITCH(OWN(in_lab))},
    {"--from", "NAME", "what the SDKs' default templates mean (default python)",
     AS_TEXT(SHARED(machine.from))},
    {"--cpus", "N", "for a client that names none (default 1)",
     AS_COUNT(SHARED(machine.cpus), 1, 32)},
    {"-m, --memory", "SIZE", "likewise (default 512M)",
     AS_SIZE(SHARED(machine.memory_bytes), 64 * MIB, 64 * GIB)},
    {"--disk", "SIZE", "each sandbox's root disk (default 4G)",
     AS_SIZE(SHARED(machine.disk_bytes), MIB, 1024 * GIB)},
    {"--pool", "N", "sandboxes kept ready for each template in use (default 2)",
     AS_COUNT(OWN(pool), 0, 1000)},
    {"--suspend-after", "TIME", "suspend a sandbox that is idle so long; 0 is never (default 2m)",
     AS_DURATION(OWN(idle_ms))},
    {"--max-sandboxes", "N", "running and paused together (default 100)",
     AS_COUNT(OWN(max_sandboxes), 1, 1000000)},
    {"--max-cpus", "N", "the most that a client may ask for (default 4)",
     AS_COUNT(OWN(max_cpus), 1, 32)},
    {"--max-memory", "SIZE", "likewise (default 4G)", AS_SIZE(OWN(max_memory), 64 * MIB, 64 * GIB)},
    {"--max-request", "SIZE", "the largest JSON request (default 8M)",
     AS_SIZE(OWN(max_request), 1024, GIB)},
    {"--max-upload", "SIZE", "the largest upload or stream of input (default 1G)",
     AS_SIZE(OWN(max_upload), 1024, 1024 * GIB)},
    {"--no-network", NULL, "give no sandbox a network, whatever its client asks",
     AS_SWITCH(OWN(no_network))},
    {"--resolver", "ADDRESS[:PORT]", "the sandboxes' name server (default the host's)",
     AS_TEXT(OWN(network.resolver))},
    {"--ca-file", "FILE", "also trust these CAs for hosts that have rules for headers",
     AS_INPUT_FILE(OWN(network.ca_file))},
    {"--require-jail", NULL, "fail unless every layer of the monitor's jail is active",
     AS_BIT(SHARED(machine.required_jail), THAW_JAIL_ALL)},
    {0},
};

const struct command serve_entry = {
    .name = "serve",
    .usage = "[OPTIONS]",
    .summary = "serve sandboxes over HTTP to E2B's SDKs",
    .help =
        "Point E2B_API_URL and E2B_SANDBOX_URL at this server, and set E2B_API_KEY to the\n"
        "content of the key file. As in E2B, a sandbox reaches the public internet unless its\n"
        "client says otherwise. SIGTERM suspends every sandbox, and the next start has them.\n\n"
        "Examples:\n"
        "  thaw serve\n"
        "  thaw serve --port 8080 --memory 2G --no-network",
    .options = {serve_options},
    .check = check_options,
    OWN_STATE(struct serve_state, .host = LOOPBACK, .port = 3000, .pool = 2, .idle_ms = 120000,
              .max_sandboxes = 100, .max_cpus = 4, .max_memory = 4 * GIB, .max_request = 8 * MIB,
              .max_upload = GIB, .network.size = sizeof(thaw_network_options)),
    .run = serve,
};
