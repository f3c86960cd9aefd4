/*
 * Compares an overlay in the guest with the host's folder below it. All that the guest says is
 * hostile, and the folder may hold any link, so it is reached only through open_beneath.
 */
#ifndef LIB_OVERLAY_OVERLAY_H
#define LIB_OVERLAY_OVERLAY_H

#include <sys/stat.h>

#include "base/files.h"
#include "lib/guest/channel.h"

/* In place of the guest's stamp, for a file that it has removed. */
#define REMOVAL_STAMP 1

/* A file or a link on one side, or with the mode 0 the lack of one. */
struct version {
    uint32_t mode;
    uint64_t stamp;
    uint64_t offset; /* these two are of its content in the spool, once it is there */
    uint64_t length;
};

/* All that is known of one path. */
struct item {
    const char *path; /* within the host's folder */
    struct version guest;
    struct version host; /* these two may also be directories */
    int64_t host_changed_ns;
    bool is_beyond_link; /* on the host */
    bool is_tracked;     /* by Git there */
    bool is_listed;      /* by the guest */
    bool hides_host;
    bool is_hidden;             /* the host has it in such a directory, and the guest does not */
    bool is_in_young_directory; /* which the host got after the overlay was made */
    bool is_compared;
    bool is_spooled; /* the guest's content */
    char *target;    /* of the guest's link */

    /* From the journal. */
    bool has_base;
    bool has_lost_base;
    uint64_t base_stamp;
    uint64_t applied_stamp;

    enum {
        UNTOUCHED,
        CHANGED, /* a file or a link is to be written or removed */
        SAME,    /* the guest has written it, but the host has the same */
    } state;
    bool loses_directory; /* the host has one here, and the guest does not */

    /* Where apply has written it for now: in the directory with this much of its path. */
    size_t staged_in;
    uint64_t staged_id; /* or 0 */
};

struct overlay {
    deadline_t deadline;
    struct channel channel;
    path_t guest_path;
    path_t host_folder;
    const char *single_file; /* its name in that folder, if no more than it is shared */
    int root;
    int64_t since_ns;

    void *by_path; /* a tree of tsearch */
    struct item **items;
    size_t count;
    size_t capacity;

    path_t scratch; /* a folder of our own, or empty */
    int spool;
    uint64_t spool_length;
    uint64_t spool_limit;
};

static inline bool is_file_or_link(uint32_t mode)
{
    return S_ISREG(mode) || S_ISLNK(mode);
}

static inline uint64_t item_guest_stamp(const struct item *item)
{
    return is_file_or_link(item->guest.mode) ? item->guest.stamp : REMOVAL_STAMP;
}

/* ---- items.c ---- */

struct item *item_find(const struct overlay *overlay, const char *path);
int32_t item_get(struct overlay *overlay, const char *path, struct item **item, thaw_error *error);
void items_sort(struct overlay *overlay);
void items_free(struct overlay *overlay);

/* Looks at the host again. */
int32_t item_read_host(const struct overlay *overlay, struct item *item, thaw_error *error);

/* Whether the host's file is no longer the one on which the guest's change is based. */
bool item_conflicts(const struct overlay *overlay, const struct item *item);

/* Whether a name is Git's own, which is never carried over. */
bool is_git_directory(const char *name);

/* In quotes, with C's escapes, if it holds anything that a terminal or a parser could mistake. */
void add_quoted_path(struct buffer *text, const char *path);

/* Fails with errno, and "cannot ACTION PATH in FOLDER". */
int32_t fail_on_path(const struct overlay *overlay, const char *action, const struct item *item,
                     thaw_error *error);

/* ---- spool.c: contents, in one scratch file ---- */

int32_t spool_open(struct overlay *overlay, thaw_error *error);
int32_t spool_add(struct overlay *overlay, const void *data, size_t length, thaw_error *error);
int32_t spool_host_content(struct overlay *overlay, struct item *item, thaw_error *error);

/* These set errno. The first writes at the file's own position. */
bool spool_copy(const struct overlay *overlay, const struct version *version, int fd);
bool spool_equal(const struct overlay *overlay, const struct version *one,
                 const struct version *other);

/* Opens the directory that is to hold `path`, and makes what is missing of it. -1 sets errno. */
int open_parent_beneath(int root, const char *path, const char **name);

/* ---- listing.c: the conversation with the guest ---- */

int32_t listing_read(struct overlay *overlay, struct guest *guest, thaw_error *error);
int32_t listing_spool_content(struct overlay *overlay, struct item *item, thaw_error *error);

/* Has the journal note that the host now has the guest's version of all but the UNTOUCHED. */
int32_t listing_record_applied(struct overlay *overlay, thaw_error *error);

/* ---- git.c ---- */

/* Makes UNTOUCHED what Git ignores. */
int32_t git_drop_ignored(struct overlay *overlay, thaw_error *error);
int32_t git_make_patch(struct overlay *overlay, struct buffer *patch, thaw_error *error);

/* ---- compare.c ---- */

/* Finds what is CHANGED, and spools the guest's side of it. Always close the overlay. */
int32_t overlay_open(struct overlay *overlay, thaw_sandbox *sandbox, const char *guest_path,
                     thaw_error *error);
void overlay_close(struct overlay *overlay);
bool overlay_has_changes(const struct overlay *overlay);

#define AUTO_OVERLAY __attribute__((cleanup(overlay_close)))
#define OVERLAY_FOR(timeout_ms, content_limit)                                                     \
    ((struct overlay){.deadline = deadline_after_ms(timeout_ms),                                   \
                      .root = -1,                                                                  \
                      .spool = -1,                                                                 \
                      .spool_limit = (content_limit)})

#endif
