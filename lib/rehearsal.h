/* Finds the pages that a template's clones touch first, so that a restore can fault them in. */
#ifndef LIB_REHEARSAL_H
#define LIB_REHEARSAL_H

#include "lib/store.h"

/* Runs a trivial command in a clone. Nobody else may have `template` yet, since it is changed. */
int32_t rehearse_template(thaw_store *store, struct snapshot *template, deadline_t deadline,
                          thaw_error *error);

#endif
