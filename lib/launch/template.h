/* What the store makes from an image on first use: a warm snapshot for each size of machine. */
#ifndef LIB_LAUNCH_TEMPLATE_H
#define LIB_LAUNCH_TEMPLATE_H

#include "lib/store/store.h"

struct shape {
    uint32_t cpus;
    uint64_t memory_bytes;
    uint64_t disk_bytes;
};

/* The file system that thaw ships, and the image that the store makes of it. */
char *template_default_root(const thaw_store *store, path_t path);
int32_t template_default_image(thaw_store *store, deadline_t deadline, struct snapshot **image,
                               thaw_error *error);

int32_t image_from_volume(const struct volume *root, const char *const *metadata,
                          struct shelf *shelf, struct snapshot **image, thaw_error *error);

/* An image whose root disk holds the file system in `fd`, which it takes. */
int32_t image_from_file(int fd, const char *const *metadata, struct shelf *shelf,
                        struct snapshot **image, thaw_error *error);

/* With `stale`, a template that this host refused, that one is made anew. */
int32_t template_get(thaw_store *store, const char *name, const struct snapshot *image,
                     const struct shape *shape, const struct snapshot *stale, deadline_t deadline,
                     struct snapshot **template, thaw_error *error);

#endif
