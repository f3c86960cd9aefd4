/* thaw lab, and the one place where the command line enters the lab. */
#include "dev/lab/lab.h"

#include <pwd.h>

#include "tools/cli/cli.h"

#define MAX_CPUS 8
#define DEFAULT_KEEP_MS (5 * 60 * MS_PER_SECOND)
#define OWN(member) struct lab_options, member

_Static_assert(LAB_PORTS_MAX <= LAB_MAX_FORWARDS, "the lab takes all that a command may need");

static int32_t enter(struct invocation *cli, struct lab_options options, char *const argv[],
                     thaw_error *error)
{
    options.memory_bytes = cli->lab.memory_bytes;
    options.network = cli->lab.network;
    options.forwards = cli->lab.ports;
    options.forward_count = cli->lab.port_count;
    return lab_run(&options, argv, &cli->status, error);
}

int32_t enter_lab(struct invocation *cli, char *const argv[], thaw_error *error)
{
    return enter(cli, (struct lab_options){0}, argv, error);
}

int32_t enter_kept_lab(struct invocation *cli, bool is_shared, char *const argv[],
                       thaw_error *error)
{
    struct lab_options options = {.store = thaw_store_path(cli->store), .keep_ms = DEFAULT_KEEP_MS};
    const char *keep = getenv("THAW_LAB_KEEP");
    if (keep && *keep)
        TRY(error_prefix(error, thaw_parse_duration(keep, &options.keep_ms, error),
                         "THAW_LAB_KEEP"));
    if (is_shared)
        options.tenancy = LAB_SHARED;
    else if (options.keep_ms > 0)
        options.tenancy = LAB_REUSED;
    return enter(cli, options, argv, error);
}

bool has_shared_lab(const struct invocation *cli)
{
    return cli->store && lab_is_shared(thaw_store_path(cli->store));
}

static int32_t run_command(struct invocation *cli, thaw_error *error)
{
    return enter(cli, *(struct lab_options *)cli->own, cli->guest_argv, error);
}

static int32_t set_user(const struct given_option *given, thaw_error *error)
{
    struct lab_options *options = given->cli->own;
    options->switch_user = true;
    if (parse_count(given->text, 0, UINT32_MAX - 1, &options->user, NULL) == THAW_OK)
        return THAW_OK;
    const struct passwd *account = getpwnam(given->text);
    if (!account)
        return fail_invalid(error, "there is no user '%s'", given->text);
    options->user = account->pw_uid;
    return THAW_OK;
}

static int32_t add_forward(const struct given_option *given, thaw_error *error)
{
    struct lab_needs *needs = &given->cli->lab;
    uint32_t port;
    if (parse_count(given->text, 1, UINT16_MAX, &port, NULL) != THAW_OK)
        return fail_invalid(error, "'%s' is not a port from 1 to 65535", given->text);
    if (needs->port_count == LAB_PORTS_MAX)
        return fail_invalid(error, "at most %d ports", LAB_PORTS_MAX);
    needs->ports[needs->port_count++] = (uint16_t)port;
    return THAW_OK;
}

static int32_t set_arch(const struct given_option *given, thaw_error *error)
{
    const char *text = given->text, **arch = given->target;
    if (!strcmp(text, "amd64") || !strcmp(text, "x86_64") || !strcmp(text, "x86-64"))
        *arch = "amd64";
    else if (!strcmp(text, "arm64") || !strcmp(text, "aarch64"))
        *arch = "arm64";
    else
        return fail_invalid(error, "'%s' is neither amd64 nor arm64", text);
    return THAW_OK;
}

static const struct flag lab_options[] = {
    {"--memory", "SIZE", "the machine's memory, from 256M to 128G (default 4G)",
     AS_SIZE(SHARED(lab.memory_bytes), 256 * MIB, 128 * GIB)},
    {"--user", "USER", "run as this user, by name or number, in group kvm", .set = set_user},
    {"--forward", "PORT", "lead this TCP port on the host's loopback to the lab's (repeatable)",
     .set = add_forward},
    {"--network", NULL, "add a network card; without one, nothing leaves the lab",
     AS_SWITCH(SHARED(lab.network))},
    {"--arch", "ARCH", "amd64 or arm64 (default " LAB_OWN_ARCH ")", AS_CUSTOM(set_arch, OWN(arch))},
    {"--kernel", "SERIES", "6.1 for the stock kernel of Debian 12, or 6.12",
     AS_EITHER(OWN(kernel), "6.1", "6.12")},
    {"--clock", "CLOCK", "wall, or instructions to count a nanosecond for each (default wall)",
     AS_EITHER(OWN(clock), "wall", "instructions")},
    {"--cpus", "N", "emulated CPUs, from 1 to 8 (default 1)", AS_COUNT(OWN(cpus), 1, MAX_CPUS)},
    {0},
};

const struct command lab_entry = {
    .name = "lab",
    .usage = "[OPTIONS] -- CMD...",
    .summary = "run a command on an emulated machine that has KVM",
    .help =
        "Runs CMD on an emulated machine that has a real /dev/kvm, with your files, directory,\n"
        "environment and stdio. It is slow, and meant for development: it is no security "
        "boundary.\n\n"
        "Examples:\n"
        "  thaw lab -- thaw doctor\n"
        "  thaw lab --kernel 6.1 --clock instructions -- thaw bench true/warm\n"
        "  thaw lab --forward 8000 -- python3 -m http.server 8000",
    .options = {lab_options},
    OWN_STATE(struct lab_options, 0),
    .takes_command = true,
    .takes_abbreviations = true,
    .without_store = true,
    .run = run_command,
};
