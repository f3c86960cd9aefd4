/* What the store makes from an image on first use: a warm snapshot for each size of machine. */
#ifndef LIB_LAUNCH_TEMPLATE_H
#define LIB_LAUNCH_TEMPLATE_H

#include "lib/launch/launch.h"

/* With `stale`, a template that this host refused, that one is made anew. */
int32_t template_get(const struct launch *launch, const struct snapshot *image,
                     const struct shape *shape, const struct snapshot *stale,
                     struct snapshot **template, thaw_error *error);

#endif
