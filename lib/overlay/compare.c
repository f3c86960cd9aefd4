/* Turns what the guest has listed into changes to the host's files. */
#include "base/beneath.h"
#include "base/string_list.h"
#include "lib/overlay/overlay.h"
#include "lib/share/plan.h"
#include "wire/share.h"

struct search {
    struct overlay *overlay;
    const char *wanted; /* or NULL for any */
    unsigned found;
};

static void consider_mount(void *context, const thaw_mount *mount)
{
    struct search *search = context;
    if (mount->mode != THAW_MOUNT_OVERLAY ||
        (search->wanted && strcmp(search->wanted, mount->guest_path) != 0))
        return;
    search->found++;
    path_format(search->overlay->guest_path, "%s", mount->guest_path);
    path_format(search->overlay->host_folder, "%s", mount->host_path);
}

static int32_t find_mount(struct overlay *overlay, thaw_sandbox *sandbox, const char *guest_path,
                          thaw_error *error)
{
    path_t tidy;
    struct search search = {overlay, guest_path ? tidy : NULL, 0};
    if (guest_path)
        TRY(share_tidy_guest_path(guest_path, tidy, error));
    TRY(thaw_mount_list(sandbox, consider_mount, &search, error));
    if (search.found > 1)
        return fail_invalid(error, "the sandbox has several overlays, so give the path of one");
    if (search.found == 0)
        return fail(error, THAW_E_NOT_FOUND, "the sandbox has no overlay%s%s",
                    guest_path ? " at " : "", guest_path ? tidy : "");
    return THAW_OK;
}

static int32_t open_host_folder(struct overlay *overlay, thaw_error *error)
{
    bool is_file;
    TRY(share_open_root(overlay->host_folder, false, &overlay->root, &is_file, error));
    if (!is_file)
        return THAW_OK;
    close_fd(&overlay->root);
    char *slash = strrchr(overlay->host_folder, '/');
    *slash = '\0';
    overlay->single_file = slash + 1;
    const char *folder = overlay->host_folder[0] ? overlay->host_folder : "/";
    overlay->root = open_without_links(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY);
    return overlay->root < 0 ? fail_errno(error, "cannot open %s", folder) : THAW_OK;
}

static void mark_unless_applied(struct item *item)
{
    if (item->applied_stamp != item_guest_stamp(item))
        item->state = CHANGED;
}

static bool is_younger_than_overlay(const struct overlay *overlay, int directory)
{
    struct statx status;
    return statx(directory, "", AT_EMPTY_PATH, STATX_BTIME, &status) == 0 &&
           (status.stx_mask & STATX_BTIME) &&
           share_time_ns(status.stx_btime.tv_sec, status.stx_btime.tv_nsec) >= overlay->since_ns;
}

/* What the host has in a directory that the guest has removed or replaced, the guest has not. */
static int32_t remove_unlisted(struct overlay *overlay, const struct item *directory,
                               thaw_error *error)
{
    AUTO_CLOSE int fd = open_beneath(overlay->root, directory->path, O_RDONLY | O_DIRECTORY, 0);
    if (fd < 0)
        return fail_on_path(overlay, "list", directory, error);
    /* Both sides may have made the directory. Then only what the guest has seen can be meant. */
    bool is_young = is_younger_than_overlay(overlay, fd);
    AUTO_STRINGS char **names = list_directory(fd, ".");
    for (size_t i = 0; names && names[i]; i++) {
        path_t path;
        struct item *item;
        if (is_git_directory(names[i]) || !*path_format(path, "%s/%s", directory->path, names[i]))
            continue;
        TRY(item_get(overlay, path, &item, error));
        item->is_hidden = !item->is_listed;
        item->is_in_young_directory = is_young;
    }
    return THAW_OK;
}

static int32_t compare_item(struct overlay *overlay, struct item *item, thaw_error *error)
{
    TRY(item_read_host(overlay, item, error));
    bool is_unknown_to_guest = item->is_hidden && item->is_in_young_directory && !item->has_base;
    if (is_file_or_link(item->guest.mode) ||
        (is_file_or_link(item->host.mode) && !is_unknown_to_guest))
        mark_unless_applied(item);
    if (!S_ISDIR(item->host.mode) || overlay->single_file)
        return THAW_OK;
    item->loses_directory = !S_ISDIR(item->guest.mode) && !is_unknown_to_guest;
    if (S_ISDIR(item->guest.mode) && !item->hides_host)
        return THAW_OK;
    return remove_unlisted(overlay, item, error);
}

/* An item that is found hidden may come earlier in the list, if the journal has named it. */
static int32_t compare_items(struct overlay *overlay, thaw_error *error)
{
    for (bool goes_on = true; goes_on;) {
        goes_on = false;
        for (size_t i = 0; i < overlay->count; i++) {
            struct item *item = overlay->items[i];
            if (item->is_compared || !(item->is_listed || item->is_hidden))
                continue;
            item->is_compared = goes_on = true;
            TRY(compare_item(overlay, item, error));
        }
    }
    items_sort(overlay);
    return THAW_OK;
}

static int32_t compare_content(struct overlay *overlay, struct item *item, thaw_error *error)
{
    const struct version *guest = &item->guest, *host = &item->host;
    TRY(listing_spool_content(overlay, item, error));
    uint32_t compared_bits = S_ISLNK(guest->mode) ? S_IFMT : S_IFMT | S_IXUSR;
    if (((guest->mode ^ host->mode) & compared_bits) || guest->length != host->length)
        return THAW_OK;
    uint64_t spool_length = overlay->spool_length;
    TRY(spool_host_content(overlay, item, error));
    if (spool_equal(overlay, guest, host))
        item->state = SAME;
    overlay->spool_length = spool_length;
    return THAW_OK;
}

bool overlay_has_changes(const struct overlay *overlay)
{
    for (size_t i = 0; i < overlay->count; i++) {
        if (overlay->items[i]->state == CHANGED)
            return true;
    }
    return false;
}

int32_t overlay_open(struct overlay *overlay, thaw_sandbox *sandbox, const char *guest_path,
                     thaw_error *error)
{
    TRY(find_mount(overlay, sandbox, guest_path, error));
    TRY(open_host_folder(overlay, error));
    TRY(listing_read(overlay, guest_of(sandbox), error));
    TRY(compare_items(overlay, error));
    TRY(spool_open(overlay, error));
    if (overlay_has_changes(overlay) && !overlay->single_file)
        TRY(git_drop_ignored(overlay, error));
    for (size_t i = 0; i < overlay->count; i++) {
        struct item *item = overlay->items[i];
        if (item->state == CHANGED && is_file_or_link(item->guest.mode))
            TRY(compare_content(overlay, item, error));
    }
    return THAW_OK;
}

void overlay_close(struct overlay *overlay)
{
    channel_close(&overlay->channel);
    close_fd(&overlay->root);
    close_fd(&overlay->spool);
    if (overlay->scratch[0])
        remove_tree(AT_FDCWD, overlay->scratch);
    items_free(overlay);
}
