/* The option --mount. */
#include "tools/common/mounts.h"

#include "tools/common/command.h"

enum {
    HOST_PART,
    GUEST_PART,
    MODE_PART,
    PARTS_MAX
};

static const char *const mode_names[] = {
    [THAW_MOUNT_READ_ONLY] = "ro",
    [THAW_MOUNT_READ_WRITE] = "rw",
    [THAW_MOUNT_OVERLAY] = "overlay",
    [THAW_MOUNT_PASSTHROUGH] = "passthrough", /* which only a program can ask for */
};

const char *mount_mode_name(uint32_t mode)
{
    return mode < COUNT_OF(mode_names) ? mode_names[mode] : "unknown";
}

/* Copies the parts of `text` to `room`. Returns their number, which may be one too many. */
static size_t split(const char *text, char *room, const char *parts[PARTS_MAX + 1])
{
    size_t count = 0;
    parts[count++] = room;
    for (; *text && count <= PARTS_MAX; text++) {
        bool is_escaped = starts_with(text, "\\:");
        text += is_escaped;
        bool ends_part = *text == ':' && !is_escaped;
        *room++ = ends_part ? '\0' : *text;
        if (ends_part)
            parts[count++] = room;
    }
    *room = '\0';
    return count;
}

int32_t parse_mount(const char *text, thaw_mount **mount, thaw_error *error)
{
    AUTO_FREE thaw_mount *made = allocate(sizeof *made + strlen(text) + 1);
    const char *parts[PARTS_MAX + 1] = {[MODE_PART] = mode_names[THAW_MOUNT_READ_ONLY]};
    size_t count = split(text, (char *)(made + 1), parts);
    if (count <= GUEST_PART || !*parts[HOST_PART] || !*parts[GUEST_PART])
        return fail_invalid(error, "write '%s' as " MOUNT_SYNTAX ", such as .:/src:rw", text);
    *made = (thaw_mount){sizeof *made, 0, parts[HOST_PART], parts[GUEST_PART]};
    while (made->mode <= THAW_MOUNT_OVERLAY &&
           strcasecmp(parts[MODE_PART], mode_names[made->mode]) != 0)
        made->mode++;
    if (count > PARTS_MAX || made->mode > THAW_MOUNT_OVERLAY)
        return fail_invalid(error,
                            "in '%s', the mode must be ro, rw or overlay, and a colon within a "
                            "path is written \\:",
                            text);
    *mount = TAKE_POINTER(made);
    return THAW_OK;
}

static int32_t add_mount(const struct given_option *given, thaw_error *error)
{
    struct invocation *cli = given->cli;
    size_t count = 0;
    while (cli->mount_list[count])
        count++;
    if (count == THAW_MOUNTS_MAX)
        return fail(error, THAW_E_LIMIT, "a sandbox has at most %d mounts", THAW_MOUNTS_MAX);
    thaw_mount *mount;
    TRY(parse_mount(given->text, &mount, error));
    cli->mount_list[count] = mount;
    cli->machine.mounts = cli->mount_list;
    return thaw_mount_check(cli->mount_list, error);
}

static int32_t drop_mounts(const struct given_option *given, thaw_error *error)
{
    (void)error;
    given->cli->machine.mounts = given->cli->mount_list;
    return THAW_OK;
}

const struct flag mount_option[] = {
    {"--mount", MOUNT_SYNTAX, "share a folder or a file: ro, rw or overlay (repeatable)",
     .set = add_mount},
    {"--no-mounts", NULL, "drop a named sandbox's mounts", .set = drop_mounts},
    {0},
};
