/*
 * The x86-64 machine: KVM's local APICs, an I/O APIC of our own, and no PIC, PIT, RTC, PCI or ACPI.
 * Leaving those out keeps the kernel's slow bus registrations off the start and the teardown.
 */
#ifndef VMM_X86_64_X86_H
#define VMM_X86_64_X86_H

#include <asm/bootparam.h>

#include "vmm/arch.h"
#include "vmm/loader.h"

#define LAPIC_ADDRESS 0xfee00000U
#define IOAPIC_ADDRESS 0xfec00000U
#define IOAPIC_VERSION 0x11
#define IOAPIC_PINS 24
#define MPTABLE_ADDRESS 0x9fc00U /* the last KiB of conventional memory */
#define KERNEL_LOWEST_ADDRESS MIB

#define CPUID_ENTRIES_MAX 256
#define MSRS_MAX 255 /* in one call */

#define IOAPIC_FIELDS(FIELD)                                                                       \
    FIELD(uint32_t, selected, )                                                                    \
    FIELD(uint32_t, id, )                                                                          \
    FIELD(uint32_t, held_pins, ) /* edges that came while masked */                                \
    FIELD(uint64_t, routes, [IOAPIC_PINS])
STATE_STRUCT(ioapic_state, IOAPIC_FIELDS);

struct cpuid_table {
    uint32_t count; /* with the next, a struct kvm_cpuid2 */
    uint32_t padding;
    struct kvm_cpuid_entry2 entries[CPUID_ENTRIES_MAX];
};

struct arch {
    pthread_mutex_t ioapic_lock;
    struct ioapic_state ioapic;
    uint32_t tsc_khz; /* what the guest believes */
    bool scales_tsc;
    struct cpuid_table cpuid;
};

/* ioapic.c */
void ioapic_reset(struct vm *vm);
void ioapic_access(struct vm *vm, uint64_t offset, uint32_t *value, bool is_write);
void ioapic_save(struct vm *vm, struct buffer *encoder);
int32_t ioapic_load(struct vm *vm, struct decoder *decoder, thaw_error *error);

/* cpuid.c */
int32_t cpuid_for_host(int kvm, struct cpuid_table *table, thaw_error *error);
/* Leaves out what a guest gains nothing from, so that its snapshots do not need it. */
void cpuid_hide_needless(struct cpuid_table *table);
int32_t cpuid_check(const struct cpuid_table *saved, const struct cpuid_table *host,
                    thaw_error *error);
/* Whether a guest that knows `saved` can go on in vCPUs that show `running`. */
int32_t cpuid_check_reset(const struct cpuid_table *saved, const struct cpuid_table *running,
                          thaw_error *error);
int32_t cpuid_apply(struct vm *vm, thaw_error *error);

/* msrs.c */
struct msr_list {
    uint32_t count; /* with the next, a struct kvm_msrs */
    uint32_t padding;
    struct kvm_msr_entry entries[MSRS_MAX];
};

int32_t msrs_for_boot(const struct vcpu *cpu, thaw_error *error);
int32_t msrs_expire_deadline(const struct vcpu *cpu, thaw_error *error);
int32_t msrs_save(const struct vcpu *cpu, struct msr_list *list, thaw_error *error);
int32_t msrs_load(const struct vcpu *cpu, const struct msr_list *list, thaw_error *error);

/* cpu_state.c */
int32_t cpu_save(const struct vcpu *cpu, struct buffer *encoder, thaw_error *error);
int32_t cpu_load(const struct vcpu *cpu, struct decoder *decoder, thaw_error *error);

/* kernel.c: an ELF vmlinux or a bzImage. Fills in the header of the boot parameters. */
int32_t load_kernel(const struct memory *memory, int fd, struct setup_header *header,
                    struct loaded_kernel *kernel, thaw_error *error);

/* mptable.c */
void mptable_write(const struct memory *memory, uint32_t cpu_count);

#endif
