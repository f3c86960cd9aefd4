/* One sandbox's whole machine. A boot and a restore take the same path: create, fill, resume. */
#ifndef VMM_MACHINE_H
#define VMM_MACHINE_H

#include "devices/block.h"
#include "vmm/arch.h"
#include "vmm/huge_pages.h"
#include "vmm/learned_profile.h"
#include "vmm/power_off.h"

enum {
    VSOCK_SLOT,
    RNG_SLOT,
    BALLOON_SLOT,
    NET_SLOT,
    FIRST_DISK_SLOT
};

struct machine {
    struct vm vm;
    struct device_host host;
    struct power_off power_off;
    struct huge_pages huge_pages;
    struct loop disk_loop;
    struct disk disks[DISKS_MAX];
    struct disk_account disk_account;
    struct manifest *base;      /* what the memory and the disks are laid over */
    struct buffer working_sets; /* the records that later snapshots inherit */
    /* In `base`. Each but the first is emptied when it is faulted in. */
    struct decoder loaded_sets[WORKING_SET_COUNT];
    struct decoder applied_sets[WORKING_SET_COUNT];
    struct learned_profile learned;
    enum working_set recorded_set;
    int recorder; /* for working_set_watch_reads */
    bool sees_reads;
};

/* Takes `kvm` and `pagemap`. Starts no thread, and reads nothing that a guest wrote. */
int32_t machine_create(struct machine *machine, const struct create_request *request, int kvm,
                       int pagemap, struct loop *loop, thaw_error *error);

int32_t machine_pause(struct machine *machine, thaw_error *error);
int32_t machine_resume(struct machine *machine, thaw_error *error);

/* Says when to call it again. */
deadline_t machine_tend_memory(struct machine *machine);

/* Before a new stream with these STREAM_ flags. In a clone, faults in what its request will need.
 */
void machine_expect_stream(struct machine *machine, uint32_t flags);

/* As REQUEST_RECORD_PROFILE. The guest goes on meanwhile. */
void machine_send_profile(struct machine *machine, int stream);

/* The rest need it paused. These two take the descriptors that REQUEST_REBASE describes. */
int32_t machine_rebase(struct machine *machine, const int *fds, size_t fd_count, thaw_error *error);
int32_t machine_load(struct machine *machine, const int *fds, size_t fd_count, bool cpu_is_checked,
                     thaw_error *error);
int32_t machine_boot(struct machine *machine, const struct boot_files *files, thaw_error *error);

/* These succeed even if the reader goes away, since the machine is then as it was. */
int32_t machine_save(struct machine *machine, int stream, thaw_error *error);
int32_t machine_send_working_set(struct machine *machine, int stream, thaw_error *error);

void machine_count(struct machine *machine, struct monitor_facts *facts);

#endif
