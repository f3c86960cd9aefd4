/*
 * The pages that a template's clones touch first. Faulting them in before the guest runs costs a
 * fraction of the exits that it saves. It is only a hint: a host that cannot use it is just slower.
 */
#ifndef VMM_WORKING_SET_H
#define VMM_WORKING_SET_H

#include "vmm/vm.h"
#include "wire/monitor.h"

/* Bounds what a snapshot can make a start do. A typical set has a tenth of this. */
#define WORKING_SET_BLOCKS_MAX 16384U

/* A set is a series of these, of blocks. */
struct run {
    uint32_t first;
    uint32_t count;
    uint32_t is_written;
};

/* False at the end, and at a run that is empty or reaches beyond `blocks`. */
bool working_set_next_run(struct decoder *runs, uint64_t blocks, struct run *run);

/* A written block counts as touched. It stops at WORKING_SET_BLOCKS_MAX. */
void working_set_encode_runs(const struct bitmap *touched, const struct bitmap *written,
                             struct buffer *runs);

/* Before the jail is sealed. Gives a userfaultfd that speeds up the next call, or -1. */
int working_set_open_recorder(void);

/*
 * After the memory is mapped, and before the guest runs. From then on a read maps its own page
 * alone, so that the mapped pages are the touched ones. The first does nothing without `recorder`.
 */
bool working_set_watch_reads(const struct memory *memory, int recorder);
void working_set_start_recording(const struct vm *vm, int recorder);

/* Encodes the pages that were touched since then, as a record that ends a machine's state. */
void working_set_save_recorded(const struct vm *vm, enum working_set set, struct buffer *encoder);

/* Takes that record, if it comes next. The result points into the decoder's data. */
struct decoder working_set_load(enum working_set set, struct decoder *decoder);

/* Finds it without loading what comes before. A false match is only a poor hint. */
struct decoder working_set_peek(enum working_set set, const struct manifest *snapshot);

void working_set_mark_written(struct decoder runs, struct bitmap *blocks);

/* Hands a loaded one on to a later snapshot. */
void working_set_save_inherited(enum working_set set, struct decoder runs, struct buffer *encoder);

/* The vCPUs must be paused. Leaves out what `earlier_runs` have faulted in already. */
void working_set_fault_in(const struct vm *vm, struct decoder runs, struct decoder earlier_runs);

/* For the system-call filter. Older headers lack it. */
#define KVM_PRE_FAULT_NUMBER 0xd5

#endif
