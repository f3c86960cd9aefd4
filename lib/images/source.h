/* What thaw_image_add reads from, and its way to a file system. */
#ifndef LIB_IMAGES_SOURCE_H
#define LIB_IMAGES_SOURCE_H

#include "lib/store/store.h"
#include "wire/image.h"

#define STORED_PREFIX "thaw:"

struct image_source {
    enum {
        SOURCE_PATH,
        SOURCE_STDIN,
        SOURCE_SKOPEO,
        SOURCE_STORED
    } kind;
    path_t place;    /* a path, a reference with its transport, or a name */
    const char *tag; /* within the text that was parsed, or "" */
};

int32_t image_source_parse(const thaw_store *store, const char *text, struct image_source *source,
                           thaw_error *error);

struct image_import {
    thaw_store *store;
    uint64_t max_bytes;
    deadline_t deadline;
    const char *workdir;      /* to make, beside the image's own; may be NULL */
    struct settings settings; /* takes the image's */
};

/* convert.c. Gives a nameless file with the file system of a path or of stdin. */
int32_t image_convert(struct image_import *import, const struct image_source *source, int *root,
                      thaw_error *error);

/* convert.c. Whether it holds images, as opposed to a root file system. */
bool image_directory_is_layout(int directory);

/* pull.c. As image_convert, for a reference. */
int32_t image_pull(struct image_import *import, const char *reference, int *root,
                   thaw_error *error);

#endif
