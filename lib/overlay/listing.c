/* Asks guest-init what an overlay holds. */
#include "lib/overlay/overlay.h"
#include "wire/guest_tree.h"
#include "wire/share.h"

/* Of all paths, link targets and the journal together. */
#define LISTING_BYTES_MAX (256 * MIB)

enum verdict {
    TAKEN,
    LEFT_OUT,
    NONSENSE,
};

/* Turns the guest's path into one within the host's folder. */
static enum verdict judge_path(const struct overlay *overlay, const char **path)
{
    path_t copy;
    if (!*path || !*path_format(copy, "%s", *path))
        return NONSENSE;
    if (overlay->single_file) {
        *path = overlay->single_file;
        return strcmp(copy, SHARE_FILE_NAME) == 0 ? TAKEN : NONSENSE;
    }
    enum verdict verdict = TAKEN;
    for (char *rest = copy; rest;) {
        const char *name = strsep(&rest, "/");
        if (!tree_is_plain_name(name) || strlen(name) > NAME_MAX)
            return NONSENSE;
        verdict = is_git_directory(name) ? LEFT_OUT : verdict;
    }
    return verdict;
}

/* So nothing is ever listed below a file or a link. */
static bool is_in_listed_directory(const struct overlay *overlay, const char *path)
{
    path_t parent;
    const char *slash = strrchr(path, '/');
    if (!slash)
        return true;
    const struct item *item =
        item_find(overlay, path_format(parent, "%.*s", (int)(slash - path), path));
    return item && S_ISDIR(item->guest.mode);
}

static int32_t take_entry(struct overlay *overlay, const struct guest_frame *frame,
                          thaw_error *error)
{
    const char *path = guest_text(frame, TAG_PATH), *target = guest_text(frame, TAG_TARGET);
    uint32_t mode = (uint32_t)guest_number(frame, TAG_MODE);
    enum verdict verdict = judge_path(overlay, &path);
    if (verdict == LEFT_OUT)
        return THAW_OK;
    if (verdict == NONSENSE || !is_in_listed_directory(overlay, path) || item_find(overlay, path) ||
        (S_ISLNK(mode) && (!target || !*target || strlen(target) >= PATH_MAX)) ||
        (overlay->single_file && !S_ISREG(mode)))
        return channel_nonsense(error);
    struct item *item;
    TRY(item_get(overlay, path, &item, error));
    item->is_listed = true;
    item->hides_host = guest_number(frame, TAG_FLAGS) & GUEST_ENTRY_HIDES_HOST;
    /* As in Git, a FIFO or a socket is no file at all. */
    item->guest.mode = is_file_or_link(mode) || S_ISDIR(mode) ? mode : 0;
    item->guest.stamp = guest_number(frame, TAG_STAMP);
    item->target = S_ISLNK(mode) ? strdup(target) : NULL;
    return S_ISLNK(mode) && !item->target ? fail_no_memory(error) : THAW_OK;
}

/* The last record of a path counts. One that is being written just now is cut short. */
static int32_t take_journal(struct overlay *overlay, const struct buffer *journal,
                            thaw_error *error)
{
    struct guest_frame record;
    if (journal->failed)
        return fail_no_memory(error);
    for (struct guest_frame rest = guest_content(journal); guest_split(&rest, &record);) {
        struct item *item;
        const char *path = guest_text(&record, TAG_PATH);
        if (judge_path(overlay, &path) != TAKEN)
            continue;
        TRY(item_get(overlay, path, &item, error));
        item->has_base = true;
        item->base_stamp = guest_number(&record, TAG_STAMP);
        item->has_lost_base = guest_number(&record, TAG_FLAGS) & GUEST_REPORT_LOST_BASE;
        item->applied_stamp = guest_number(&record, TAG_APPLIED) ?: item->applied_stamp;
    }
    return THAW_OK;
}

int32_t listing_read(struct overlay *overlay, struct guest *guest, thaw_error *error)
{
    AUTO_BUFFER struct buffer request = {0};
    AUTO_BUFFER struct buffer journal = {0};
    guest_begin(&request, GUEST_CHANGES);
    guest_put_text(&request, TAG_PATH, overlay->guest_path);
    TRY(channel_open(&overlay->channel, guest, FOR_CALL, &request, overlay->deadline, error));
    for (uint64_t total = 0; total <= LISTING_BYTES_MAX;) {
        struct guest_frame frame;
        TRY(channel_read(&overlay->channel, overlay->deadline, &frame, error));
        total += GUEST_HEADER_SIZE + frame.length;
        if (frame.type == GUEST_OK) {
            overlay->since_ns = (int64_t)guest_number(&frame, TAG_TIME_NS);
            return take_journal(overlay, &journal, error);
        }
        if (frame.type == GUEST_DATA)
            buffer_add(&journal, frame.data, frame.length);
        else
            TRY(frame.type == GUEST_ENTRY ? take_entry(overlay, &frame, error)
                                          : channel_nonsense(error));
    }
    return fail(error, THAW_E_LIMIT, "the list of the overlay's changes is longer than %llu MiB",
                LISTING_BYTES_MAX / MIB);
}

static void put_path(const struct overlay *overlay, struct buffer *frames, const struct item *item)
{
    guest_put_text(frames, TAG_PATH, overlay->single_file ? SHARE_FILE_NAME : item->path);
}

static int32_t spool_file(struct overlay *overlay, const struct item *item, thaw_error *error)
{
    AUTO_BUFFER struct buffer question = {0};
    guest_begin(&question, GUEST_ENTRY);
    put_path(overlay, &question, item);
    if (question.failed)
        return fail_no_memory(error);
    TRY(channel_send(&overlay->channel, &question, overlay->deadline, error));
    for (;;) {
        struct guest_frame frame;
        TRY(channel_read(&overlay->channel, overlay->deadline, &frame, error));
        if (frame.type != GUEST_DATA)
            return frame.type == GUEST_END_OF_DATA ? THAW_OK : channel_nonsense(error);
        TRY(spool_add(overlay, frame.data, frame.length, error));
    }
}

int32_t listing_spool_content(struct overlay *overlay, struct item *item, thaw_error *error)
{
    if (item->is_spooled)
        return THAW_OK;
    item->guest.offset = overlay->spool_length;
    TRY(item->target ? spool_add(overlay, item->target, strlen(item->target), error)
                     : spool_file(overlay, item, error));
    item->guest.length = overlay->spool_length - item->guest.offset;
    item->is_spooled = true;
    return THAW_OK;
}

int32_t listing_record_applied(struct overlay *overlay, thaw_error *error)
{
    AUTO_BUFFER struct buffer records = {0};
    for (size_t i = 0; i < overlay->count; i++) {
        const struct item *item = overlay->items[i];
        if (item->state == UNTOUCHED)
            continue;
        guest_begin(&records, GUEST_REPORT);
        put_path(overlay, &records, item);
        guest_put_number(&records, TAG_STAMP, item->host.stamp);
        guest_put_number(&records, TAG_APPLIED, item_guest_stamp(item));
    }
    guest_begin(&records, GUEST_END_OF_DATA);
    if (records.failed)
        return fail_no_memory(error);
    /* The host has changed by now, so the caller's time is not what to give up on. */
    deadline_t deadline = deadline_after_ms(GUEST_ANSWER_TIMEOUT_MS);
    TRY(channel_send(&overlay->channel, &records, deadline, error));
    return channel_await_done(&overlay->channel, deadline, error);
}
