/* What the model learns of shared folders. It can neither add one nor apply an overlay. */
#include "tools/mcp/tool.h"

void describe_mounts(const struct invocation *cli, struct buffer *text)
{
    static const char *const effects[] = {
        [THAW_MOUNT_READ_ONLY] = "is read-only",
        [THAW_MOUNT_READ_WRITE] = "is writable, and no rollback undoes changes there",
        [THAW_MOUNT_OVERLAY] =
            "is writable, but changes stay in the sandbox until the user takes them",
    };
    for (const thaw_mount *const *mount = cli->mount_list; *mount; mount++)
        buffer_print(text, " %s is shared by the user; it %s.", (*mount)->guest_path,
                     effects[(*mount)->mode]);
}

bool has_overlay(const struct invocation *cli)
{
    const thaw_mount *const *mount = cli->mount_list;
    while (*mount && (*mount)->mode != THAW_MOUNT_OVERLAY)
        mount++;
    return *mount != NULL;
}

static int32_t show_changes(struct invocation *cli, const json_t *arguments, struct reply *reply,
                            thaw_error *error)
{
    char *patch;
    uint64_t length;
    TRY(thaw_mount_diff(cli->sandbox, text_argument(arguments, "path"), (int64_t)time_left_ms(),
                        &patch, &length, error));
    reply_add(reply, patch, length);
    if (length == 0)
        reply_note(reply, "no changes");
    thaw_free(patch);
    return THAW_OK;
}

const struct tool changes_tool = {
    .name = "show_changes",
    .description = "Shows as a patch what has changed in a folder that the user shares, and whose "
                   "changes stay in the sandbox.",
    .parameters = {{"path", PARAMETER_TEXT, false, "That folder, if there are several."}},
    .read_only = true,
    .run = show_changes,
};
