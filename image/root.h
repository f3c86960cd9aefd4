/* Tells a root file system from the other trees that people offer as one. */
#ifndef IMAGE_ROOT_H
#define IMAGE_ROOT_H

#include "image/tree.h"

/* Refuses a tree that was plainly meant as something else, and says what to give instead. */
int32_t root_check(struct job *job, struct tree *tree, thaw_error *error);

#endif
