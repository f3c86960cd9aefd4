/* Finds the pages that a template's clones touch first, so that a restore can fault them in. */
#ifndef LIB_LAUNCH_PREFETCH_PROFILE_H
#define LIB_LAUNCH_PREFETCH_PROFILE_H

#include "lib/store/store.h"

/*
 * Runs a trivial command and cell in clones, and the image's warm command, whose profile goes into
 * `folder`. It changes `template`, so nobody else may have it.
 */
int32_t record_prefetch_profile(thaw_store *store, struct snapshot *template, const char *folder,
                                deadline_t deadline, thaw_error *error);

#endif
