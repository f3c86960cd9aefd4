/* thaw cp. */
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/common/command.h"

struct copy_state {
    const char *host_path;
    const char *guest_path;
    bool copying_in;
    thaw_file_options options;
};
#define OWN(member) struct copy_state, member

static const struct flag size_option[] = {
    {"--max-size", "SIZE", "the most to copy out (default 64G)",
     AS_SIZE(OWN(options.max_bytes), 1, UINT64_MAX)},
    {0},
};

/* As with scp, a colon after a slash belongs to a file's name. */
static const char *guest_part(const char *operand)
{
    size_t length = strcspn(operand, ":/");
    return length && operand[length] == ':' ? operand + length + 1 : NULL;
}

static int32_t check_host_path(struct invocation *cli, thaw_error *error)
{
    struct copy_state *own = cli->own;
    struct stat file;
    if (lstat(own->host_path, &file) == 0)
        return THAW_OK;
    if (own->copying_in)
        return fail_system(error, "cannot read %s", own->host_path);
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%s", own->host_path);
    if (access(dirname(parent), W_OK | X_OK) != 0)
        return fail_system(error, "cannot write %s", own->host_path);
    return THAW_OK;
}

static uint32_t damage_of(struct invocation *cli, const char *name)
{
    thaw_entry entry = {.size = sizeof entry};
    thaw_store_stat(cli->store, name, &entry, NULL);
    return entry.damage;
}

static int32_t check_copy(struct invocation *cli, thaw_error *error)
{
    struct copy_state *own = cli->own;
    const char *source = cli->operands.words[0], *destination = cli->operands.words[1];
    own->copying_in = guest_part(destination);
    if (own->copying_in == (guest_part(source) != NULL))
        return fail_invalid(error, "exactly one side must be SANDBOX:PATH%s",
                            own->copying_in ? "; write ./a:b for a host file with a colon" : "");
    const char *remote = own->copying_in ? destination : source;
    own->host_path = own->copying_in ? source : destination;
    own->guest_path = *guest_part(remote) ? guest_part(remote) : ".";
    cli->name = allocated(strndup(remote, strcspn(remote, ":")));
    if (!*own->host_path)
        return fail_invalid(error, "the path on the host is empty");
    if (!own->copying_in && damage_of(cli, cli->name) == THAW_DAMAGE_MEMORY)
        cli->machine.flags |= THAW_SANDBOX_COLD;
    return check_host_path(cli, error);
}

/* Saves nothing, since another host may still be able to restore the memory. */
static int32_t boot_from_disk(struct invocation *cli, thaw_error *error)
{
    notice(
        cli,
        "the memory of '%s' cannot be restored, so this reads its disk; see 'thaw reboot --help'",
        cli->name);
    cli->machine.flags |= THAW_SANDBOX_COLD;
    int32_t code = open_sandbox(cli, error);
    cli->name = NULL;
    return code;
}

static int32_t reach_files(struct invocation *cli, thaw_error *error)
{
    struct copy_state *own = cli->own;
    if (cli->machine.flags & THAW_SANDBOX_COLD)
        return boot_from_disk(cli, error);
    int32_t code = open_sandbox(cli, error);
    if (code != THAW_OK && !own->copying_in && !cli->sandbox &&
        damage_of(cli, cli->name) == THAW_DAMAGE_HOST)
        return boot_from_disk(cli, error);
    return code;
}

static int32_t copy(struct invocation *cli, thaw_error *error)
{
    struct copy_state *own = cli->own;
    own->options.user = cli->user;
    TRY(reach_files(cli, error));
    return own->copying_in
               ? thaw_copy_in(cli->sandbox, own->host_path, own->guest_path, &own->options, error)
               : thaw_copy_out(cli->sandbox, own->guest_path, own->host_path, &own->options, error);
}

const struct command cp_entry = {
    .name = "cp",
    .usage = "[OPTIONS] SOURCE DESTINATION",
    .summary = "copy files or trees into a sandbox or out of it",
    .help =
        "Copies a file or a tree as 'cp -a' does, keeping modes, times and links. One side is\n"
        "SANDBOX:PATH. Copying out never writes outside DESTINATION. Ctrl-C leaves the sandbox\n"
        "as it was before the copy. Copying out works even if its memory cannot be restored.\n\n"
        "Examples:\n"
        "  thaw cp project box:/srv\n"
        "  thaw cp box:/srv/project/report.pdf .",
    .options = {user_option, size_option, wait_option},
    .min_operands = 2,
    .max_operands = 2,
    .vm = NAMED_SANDBOX,
    .check = check_copy,
    OWN_STATE(struct copy_state, .options.size = sizeof(thaw_file_options)),
    .run = copy,
};
