/* thaw mount, unmount, diff and apply. */
#include "tools/common/mounts.h"

#include "tools/common/command.h"
#include "tools/common/text.h"

static const char *second_operand(const struct invocation *cli)
{
    return cli->operands.count > 1 ? cli->operands.words[1] : NULL;
}

struct mount_state {
    thaw_mount *given; /* or NULL, to list them */
};

static int32_t check_mount(struct invocation *cli, thaw_error *error)
{
    struct mount_state *own = cli->own;
    if (!second_operand(cli))
        return THAW_OK;
    TRY(parse_mount(second_operand(cli), &own->given, error));
    return thaw_mount_check((const thaw_mount *const[]){own->given, NULL}, error);
}

static void list_mount(void *context, const thaw_mount *mount)
{
    struct invocation *cli = context;
    const char *mode = mount_mode_name(mount->mode);
    json_array_append_new(cli->result,
                          json_pack("{s:o, s:o, s:s}", "host", json_from_text(mount->host_path),
                                    "guest", json_from_text(mount->guest_path), "mode", mode));
    if (cli->json)
        return;
    print_safely(stdout, mount->host_path);
    fputs(" on ", stdout);
    print_safely(stdout, mount->guest_path);
    printf(" (%s)\n", mode);
}

static int32_t add_or_list(struct invocation *cli, thaw_error *error)
{
    const struct mount_state *own = cli->own;
    TRY(open_sandbox(cli, error));
    if (own->given)
        return thaw_mount_add(cli->sandbox, own->given, THAW_FOREVER, error);
    result_as_list(cli);
    return thaw_mount_list(cli->sandbox, list_mount, cli, error);
}

const struct command mount_entry = {
    .name = "mount",
    .usage = "SANDBOX [" MOUNT_SYNTAX "] [OPTIONS]",
    .summary = "share a folder with a sandbox, or list its mounts",
    .help =
        "Shows a folder or a file of the host at the path GUEST, in place of any mount there.\n"
        "The sandbox keeps it. With no mount given, this lists those that it has.\n\n"
        "MODE is ro (the default), rw or overlay. With rw the guest changes the host's files,\n"
        "and can plant Git hooks and other code that you will later run. With overlay its\n"
        "changes stay in the sandbox until 'thaw apply'. Write a colon within a path as \\:.\n\n"
        "Examples:\n"
        "  thaw mount box .:/src:overlay\n"
        "  thaw mount box ~/data:/data\n"
        "  thaw mount box",
    .options = {wait_option, json_option},
    .min_operands = 1,
    .max_operands = 2,
    .vm = NAMED_SANDBOX,
    .check = check_mount,
    OWN_STATE(struct mount_state, NULL),
    .run = add_or_list,
};

static int32_t unmount(struct invocation *cli, thaw_error *error)
{
    TRY(open_sandbox(cli, error));
    return thaw_mount_remove(cli->sandbox, second_operand(cli), THAW_FOREVER, error);
}

const struct command unmount_entry = {
    .name = "unmount",
    .usage = "SANDBOX GUEST [OPTIONS]",
    .summary = "take a shared folder away from a sandbox",
    .help = "Removes the mount at the path GUEST. Programs that have files open there get errors.\n"
            "An overlay's changes are discarded, so run 'thaw apply' first to keep them.\n\n"
            "Examples:\n"
            "  thaw unmount box /src",
    .options = {wait_option},
    .min_operands = 2,
    .max_operands = 2,
    .vm = NAMED_SANDBOX,
    .run = unmount,
};

/* The guest wrote the text, and could hide a change from its reader with control characters. */
static void print_for_terminal(char *patch, size_t length)
{
    for (char *end = patch + length; patch < end;) {
        size_t run = strcspn(patch, "\t\n");
        int separator = patch[run] ?: '?';
        patch[run] = '\0';
        print_safely(stdout, patch);
        patch += run + 1;
        if (patch <= end)
            putchar(separator);
    }
}

static int32_t diff(struct invocation *cli, thaw_error *error)
{
    char *patch;
    uint64_t length;
    TRY(open_sandbox(cli, error));
    TRY(thaw_mount_diff(cli->sandbox, second_operand(cli), THAW_FOREVER, &patch, &length, error));
    if (cli->json)
        json_set_bytes(cli->result, "patch",
                       &(struct buffer){.data = (uint8_t *)patch, .length = length});
    else if (isatty(STDOUT_FILENO))
        print_for_terminal(patch, length);
    else
        fwrite(patch, 1, length, stdout);
    thaw_free(patch);
    return THAW_OK;
}

const struct command diff_entry = {
    .name = "diff",
    .usage = "SANDBOX [GUEST] [OPTIONS]",
    .summary = "show an overlay's changes as a patch",
    .help = "Prints what the guest has changed in an overlay, as a patch that 'git apply' takes.\n"
            "It leaves out .git and the files that Git ignores. Give the overlay's path in the\n"
            "guest if the sandbox has several.\n\n"
            "Examples:\n"
            "  thaw diff box\n"
            "  thaw diff box /src >fix.patch",
    .options = {wait_option, json_option},
    .min_operands = 1,
    .max_operands = 2,
    .vm = NAMED_SANDBOX,
    .run = diff,
};

static int32_t apply(struct invocation *cli, thaw_error *error)
{
    char *summary;
    TRY(open_sandbox(cli, error));
    TRY(thaw_mount_apply(cli->sandbox, second_operand(cli), THAW_FOREVER, &summary, error));
    json_object_set_new(cli->result, "summary", json_from_text(summary));
    if (!cli->json)
        fputs(summary, stdout);
    if (!*summary)
        notice(cli, "the overlay has no changes to apply");
    thaw_free(summary);
    return THAW_OK;
}

const struct command apply_entry = {
    .name = "apply",
    .usage = "SANDBOX [GUEST] [OPTIONS]",
    .summary = "write an overlay's changes to the host",
    .help =
        "Writes what 'thaw diff' shows to the host's folder, and lists each file as added (A),\n"
        "modified (M) or deleted (D). If one of them has changed on the host meanwhile, it\n"
        "writes nothing.\n\n"
        "Examples:\n"
        "  thaw diff attempt && thaw apply attempt",
    .options = {wait_option, json_option},
    .min_operands = 1,
    .max_operands = 2,
    .vm = NAMED_SANDBOX,
    .run = apply,
};
