/* Tells what is wrong with a stored name, quickly and without KVM. */
#ifndef LIB_STORE_DAMAGE_H
#define LIB_STORE_DAMAGE_H

#include "lib/store/store.h"

/* A THAW_DAMAGE_ value. Fills an empty manifest, which needs closing, with the entry's state. */
uint32_t damage_find(const thaw_store *store, const struct entry *entry, const char *name,
                     struct manifest *manifest);

/*
 * Only a monitor can tell whether this host's CPU suits a state, so its answer is remembered. A
 * refusal counts for this host and this state alone, and until a restore succeeds.
 */
void damage_remember_refusal(const thaw_store *store, const char *name, uint64_t state_id);
void damage_forget_refusal(const thaw_store *store, const char *name, uint64_t state_id);

/* Opens the state in which a sandbox got its name, without its memory if that is damaged. */
int32_t damage_open_origin(const struct entry *entry, struct snapshot **origin, thaw_error *error);

/* Takes damaged memory out of that state for good, so that a sweep removes its layers. */
void damage_drop_from_origin(const struct entry *entry);

/* Adds the name and the remedy to the reason why its memory is unusable, and returns `code`. */
int32_t damage_advise_reboot(const char *name, int32_t code, thaw_error *error);

#endif
