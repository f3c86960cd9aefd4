/* The arm64 machine: KVM's GICv3, timer and PSCI, described by a device tree. No PCI or ACPI. */
#ifndef VMM_AARCH64_ARM_H
#define VMM_AARCH64_ARM_H

#include "vmm/aarch64/kernel.h"
#include "vmm/arch.h"

#define DISTRIBUTOR_ADDRESS 0x08000000ULL
#define REDISTRIBUTORS_ADDRESS 0x08100000ULL
#define RAM_ADDRESS (2 * GIB)

/* A line is a shared interrupt, and those are numbered after each vCPU's own. */
#define PRIVATE_INTERRUPTS 32
#define SHARED_INTERRUPTS 32
_Static_assert(DEVICES_MAX < SHARED_INTERRUPTS, "each device, and the UART, needs a line");

#define CORE_REGISTER(name)                                                                        \
    (KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | KVM_REG_ARM_CORE_REG(regs.name))

struct arch {
    int gic;
    struct kvm_vcpu_init cpu_model;
    uint32_t affinities[CPUS_MAX]; /* the low three fields of each MPIDR */
};

/* cpu_state.c. At first, all vCPUs but one are off, until the guest starts them by PSCI. */
int32_t cpus_create(struct vm *vm, thaw_error *error);
int32_t cpu_get_register(const struct vcpu *cpu, uint64_t id, void *value, thaw_error *error);
int32_t cpu_set_register(const struct vcpu *cpu, uint64_t id, uint64_t value, thaw_error *error);
int32_t cpu_save(const struct vcpu *cpu, struct buffer *encoder, thaw_error *error);
int32_t cpu_load(const struct vcpu *cpu, struct decoder *decoder, thaw_error *error);

/* gic.c */
int32_t gic_create(struct vm *vm, thaw_error *error);
int32_t gic_save(const struct vm *vm, struct buffer *encoder, thaw_error *error);
int32_t gic_load(const struct vm *vm, struct decoder *decoder, thaw_error *error);

/* device_tree.c */
#define DEVICE_TREE_SIZE_MAX (64 * KIB)

struct chosen {
    const char *kernel_args;
    uint64_t initrd_address;
    uint64_t initrd_size;
};

int32_t device_tree_write(const struct vm *vm, const struct chosen *chosen, void *tree,
                          thaw_error *error);

#endif
