/*
 * The pages that the last user of a snapshot touched, beyond its template's working sets. The next
 * one may do other work, so only a small profile is faulted in at once. A larger one waits until
 * the guest has shown that it is on the same way. No profile can change what the memory holds.
 */
#ifndef VMM_LEARNED_PROFILE_H
#define VMM_LEARNED_PROFILE_H

#include "vmm/vm.h"
#include "wire/monitor.h"

struct hint_list {
    struct decoder runs; /* of a working set's form */
    bool is_applied;
};

struct learned_profile {
    uint8_t *file;
    struct hint_list pages;
    struct hint_list units; /* that were copied whole */
    bool is_small;
    uint64_t faults;     /* the guest's own, so far */
    uint64_t next_check; /* in those */
};

/* Before the memory is mapped. A file that makes no sense counts as an empty one. */
void learned_profile_load(struct learned_profile *profile, struct memory *memory, int fd);
void learned_profile_close(struct learned_profile *profile);

/* After the state is loaded, and before the guest runs. */
void learned_profile_start(struct learned_profile *profile, struct vm *vm);

/* From the main thread, while the guest runs. It has made `faults` by itself. */
void learned_profile_follow(struct learned_profile *profile, struct vm *vm, uint64_t faults);

/*
 * Encodes the next profile. `inherited` has the working sets that were faulted in. Pages that were
 * only read are left out unless the monitor `sees_reads`.
 */
void learned_profile_record(const struct learned_profile *profile, struct vm *vm,
                            const struct decoder inherited[WORKING_SET_COUNT], bool sees_reads,
                            struct buffer *file);

#endif
