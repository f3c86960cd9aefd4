/* The files of an OCI layout or of `docker save`, and the one image that is chosen among them. */
#ifndef IMAGE_LAYOUT_H
#define IMAGE_LAYOUT_H

#include <jansson.h>

#include "image/blob.h"
#include "image/tree.h"

/* As the specification calls it, and as uname and some builders do. */
#ifdef __aarch64__
#define OWN_ARCHITECTURE "arm64"
#define OWN_MACHINE "aarch64"
#else
#define OWN_ARCHITECTURE "amd64"
#define OWN_MACHINE "x86_64"
#endif

struct layout {
    struct job *job;
    struct tree *archive; /* its files, in the spool; NULL if they are in a directory */
};

/* The caller closes blob->fd, which these may set even when they fail. */
int32_t layout_open(const struct layout *layout, const char *path, struct blob *blob,
                    thaw_error *error);

/*
 * Opens what a descriptor points to, and checks its size and digest. Beside OCI's descriptors this
 * takes a path, as `docker save` writes them, and checks the digest that is part of it, if any.
 */
int32_t layout_follow(const struct layout *layout, const json_t *descriptor, struct blob *blob,
                      thaw_error *error);

int32_t layout_read(const struct layout *layout, const char *path, json_t **document,
                    thaw_error *error);
int32_t layout_follow_and_read(const struct layout *layout, const json_t *descriptor,
                               json_t **document, thaw_error *error);

/* An object's string, or "". */
const char *text_at(const json_t *object, const char *key);

/* choose.c */

struct chosen_image {
    json_t *config;
    json_t *layers; /* descriptors */
};

/* False for an archive that is a root file system. */
bool layout_holds_images(const struct layout *layout);

/* Picks by the job's tag and this host's platform. Release both fields even after a failure. */
int32_t layout_choose(const struct layout *layout, struct chosen_image *image, thaw_error *error);

#endif
