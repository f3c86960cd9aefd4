/* What the store makes on first use, and can make again: the default image, and templates. */
#ifndef LIB_STORE_CACHE_H
#define LIB_STORE_CACHE_H

#include "lib/store/store.h"

#define CACHE_INPUTS_MAX 2
#define TEMPLATE_KIND "warm"

struct shape;

/* Something in templates/NAME/, with the means to make it. Its key is "KIND-STAMP-VARIANT". */
struct cached {
    thaw_store *store;
    const char *name;
    const char *kind;
    const char *inputs[CACHE_INPUTS_MAX + 1]; /* the files that it is made from */
    path_t variant;
    const struct snapshot *stale; /* is made anew if that is what is found; may be NULL */
    deadline_t deadline;
    int32_t (*make)(const struct cached *cached, struct staging *staging, struct snapshot **made,
                    thaw_error *error);
    const struct snapshot *image; /* these two are a template's */
    const struct shape *shape;
};

int32_t cache_find_or_make(const struct cached *cached, struct snapshot **snapshot,
                           thaw_error *error);

/* The file system that thaw ships, and the image that the store makes of it. */
char *default_image_file(const thaw_store *store, path_t path);
int32_t default_image_get(thaw_store *store, deadline_t deadline, struct snapshot **image,
                          thaw_error *error);

int32_t image_from_volume(const struct volume *root, const char *const *metadata,
                          struct layer_directory *layers, struct snapshot **image,
                          thaw_error *error);

/* An image whose root disk holds the file system in `fd`, which it takes. */
int32_t image_from_file(int fd, const char *const *metadata, struct layer_directory *layers,
                        struct snapshot **image, thaw_error *error);

#endif
