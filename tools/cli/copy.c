/* thaw cp. */
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/common/command.h"

static const char *host_path, *guest_path;
static bool copying_in;
static thaw_file_options options = {.size = sizeof options};

static const struct flag size_option[] = {
    {"--max-size", "SIZE", "the most to copy out (default 64G)",
     AS_SIZE(options.max_bytes, 1, UINT64_MAX)},
    {0},
};

/* As with scp, a colon after a slash belongs to a file's name. */
static const char *guest_part(const char *operand)
{
    size_t length = strcspn(operand, ":/");
    return length && operand[length] == ':' ? operand + length + 1 : NULL;
}

static int32_t check_host_path(thaw_error *error)
{
    struct stat file;
    if (lstat(host_path, &file) == 0)
        return THAW_OK;
    if (copying_in)
        return cli_fail_errno(error, "cannot read %s", host_path);
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%s", host_path);
    if (access(dirname(parent), W_OK | X_OK) != 0)
        return cli_fail_errno(error, "cannot write %s", host_path);
    return THAW_OK;
}

static uint32_t damage_of(const char *name)
{
    thaw_entry entry = {.size = sizeof entry};
    thaw_store_stat(cli.store, name, &entry, NULL);
    return entry.damage;
}

static int32_t check_copy(thaw_error *error)
{
    const char *source = cli.operands.words[0], *destination = cli.operands.words[1];
    copying_in = guest_part(destination);
    if (copying_in == (guest_part(source) != NULL))
        return cli_refuse(error, "exactly one side must be SANDBOX:PATH%s",
                          copying_in ? "; write ./a:b for a host file with a colon" : "");
    const char *remote = copying_in ? destination : source;
    host_path = copying_in ? source : destination;
    guest_path = *guest_part(remote) ? guest_part(remote) : ".";
    cli.name = allocated(strndup(remote, strcspn(remote, ":")));
    if (!*host_path)
        return cli_refuse(error, "the path on the host is empty");
    if (!copying_in && damage_of(cli.name) == THAW_DAMAGE_MEMORY)
        cli.machine.flags |= THAW_SANDBOX_COLD;
    return check_host_path(error);
}

/* Saves nothing, since another host may still be able to restore the memory. */
static int32_t boot_from_disk(thaw_error *error)
{
    notice(
        "the memory of '%s' cannot be restored, so this reads its disk; see 'thaw reboot --help'",
        cli.name);
    cli.machine.flags |= THAW_SANDBOX_COLD;
    int32_t code = resume_sandbox(error);
    cli.name = NULL;
    return code;
}

static int32_t reach_files(thaw_error *error)
{
    if (cli.machine.flags & THAW_SANDBOX_COLD)
        return boot_from_disk(error);
    int32_t code = resume_sandbox(error);
    if (code != THAW_OK && !copying_in && !cli.sandbox && damage_of(cli.name) == THAW_DAMAGE_HOST)
        return boot_from_disk(error);
    return code;
}

static int32_t copy(thaw_error *error)
{
    options.user = cli.user;
    CLI_TRY(reach_files(error));
    return copying_in ? thaw_copy_in(cli.sandbox, host_path, guest_path, &options, error)
                      : thaw_copy_out(cli.sandbox, guest_path, host_path, &options, error);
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
    .run = copy,
};
