/* Builds a Dockerfile, with Buildah in a guest of the default image. */
#ifndef LIB_IMAGES_BUILD_H
#define LIB_IMAGES_BUILD_H

#include "base/buffer.h"
#include "lib/images/source.h"

/* What a build takes from the host. The texts have Unix line ends and no byte order mark. */
struct project {
    const thaw_image_options *options;
    path_t context; /* absolute, and through no link */
    struct buffer dockerfile;
    struct buffer ignore_patterns;
    char **stored_images; /* the names in "FROM thaw:NAME" and the like */
};

/* project.c. Finds what is wrong with the files and the arguments, and starts nothing. */
int32_t project_open(struct project *project, thaw_store *store, const thaw_image_options *options,
                     const char *context, thaw_error *error);
void project_close(struct project *project);
#define AUTO_CLOSE_PROJECT __attribute__((cleanup(project_close)))

/* build.c. As image_convert, for a project. `machine` describes the guest. */
int32_t image_build(struct image_import *import, const struct project *project,
                    const thaw_sandbox_options *machine, int *root, thaw_error *error);

#endif
