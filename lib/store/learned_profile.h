/*
 * The file beside a stored state that tells what its last user touched. It is only a hint, so no
 * call here fails. A monitor wrote it and only a monitor reads it.
 */
#ifndef LIB_STORE_LEARNED_PROFILE_H
#define LIB_STORE_LEARNED_PROFILE_H

#include "lib/store/store.h"

/* For a snapshot that nobody else has yet. Without one of these it has no profile. */
void profile_locate(struct snapshot *snapshot, const char *folder, enum profile_renewal renewal);
void profile_locate_by_name(struct snapshot *snapshot, const thaw_store *store, const char *name,
                            enum profile_renewal renewal);

/* Read-only, or -1. */
int profile_open(const struct snapshot *snapshot);

/* Whether it is time for a new one, and there is a place to write that. */
bool profile_is_due(const struct snapshot *snapshot);

/* Does nothing if the snapshot has been removed or replaced. */
void profile_replace(const struct snapshot *snapshot, const void *data, size_t length);

#endif
