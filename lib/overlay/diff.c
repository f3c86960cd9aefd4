/* thaw_mount_diff. */
#include "lib/overlay/overlay.h"

/* Of both sides together. The patch is held in memory. */
#define CONTENT_MAX GIB

int32_t thaw_mount_diff(thaw_sandbox *sandbox, const char *guest_path, int64_t timeout_ms,
                        char **patch, uint64_t *length, thaw_error *error)
{
    AUTO_OVERLAY struct overlay overlay = OVERLAY_FOR(timeout_ms, CONTENT_MAX);
    AUTO_BUFFER struct buffer text = {0};
    audit_call(guest_of(sandbox)->audit, "diff", guest_path, NULL);
    TRY(overlay_open(&overlay, sandbox, guest_path, error));
    for (size_t i = 0; i < overlay.count; i++) {
        struct item *item = overlay.items[i];
        if (item->state == CHANGED && is_file_or_link(item->host.mode))
            TRY(spool_host_content(&overlay, item, error));
        if (item->state != CHANGED || !item_conflicts(&overlay, item))
            continue;
        /* git apply skips what comes before the first file. */
        buffer_add_text(&text, "# This patch undoes a change that was made on the host to ");
        add_quoted_path(&text, item->path);
        buffer_add_text(&text, "\n");
    }
    if (overlay_has_changes(&overlay))
        TRY(git_make_patch(&overlay, &text, error));
    size_t text_length = text.length;
    char *taken = buffer_take_text(&text);
    if (!taken)
        return fail_no_memory(error);
    *patch = taken;
    *length = text_length;
    return THAW_OK;
}
