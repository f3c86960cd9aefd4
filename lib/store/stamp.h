/*
 * Tells templates apart by the contents of the files that they were made from.
 *
 * Several installs of thaw may share a store. Each keeps a record beside the templates, with the
 * stamp that its files had when they were last read. So a start reads no such file, installs with
 * equal files share their templates, and a template goes only when no install's record names it.
 */
#ifndef LIB_STORE_STAMP_H
#define LIB_STORE_STAMP_H

#include "lib/store/store.h"

/*
 * Adds the files `inputs` to `stamp`, for the keys "KIND-STAMP-..." in templates/NAME/. When they
 * have changed, this also removes the outdated keys of that kind.
 */
int32_t stamp_inputs(const thaw_store *store, const char *name, const char *kind,
                     const char *const *inputs, uint32_t *stamp, thaw_error *error);

#endif
