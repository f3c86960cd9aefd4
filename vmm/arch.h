/* Everything that differs between architectures. One folder beside this file supplies it. */
#ifndef VMM_ARCH_H
#define VMM_ARCH_H

#include "vmm/vm.h"
#include "wire/monitor.h"

struct platform {
    struct memory_layout memory;
    /* The device in slot N has the Nth page and the Nth line from these. */
    uint64_t first_device_address;
    uint32_t first_device_line;
    uint64_t serial_address; /* 0 if it is not memory-mapped */
    uint32_t serial_line;
    /* The guest fetches what the host wrote over its code, with no cache maintenance. */
    bool has_coherent_code;
};

extern const struct platform platform;

struct boot_files {
    int kernel;
    const int *initrd_parts;
    size_t initrd_part_count;
    const char *kernel_args; /* the caller's, to follow those that the platform needs */
};

/* These come before the jail is sealed, in this order, around the making of the vCPUs. */
int32_t arch_create_vm(struct vm *vm, thaw_error *error); /* sets vm->fd */
int32_t arch_before_cpus(struct vm *vm, thaw_error *error);
int32_t arch_after_cpus(struct vm *vm, thaw_error *error);

/* While paused. A load may follow a run, and must then leave no trace of it. */
int32_t arch_boot(struct vm *vm, const struct boot_files *files, thaw_error *error);
int32_t arch_save(struct vm *vm, struct buffer *encoder, thaw_error *error);
int32_t arch_load(struct vm *vm, struct decoder *decoder, bool cpu_is_checked, thaw_error *error);

/* While paused: moves the guest's clock on, so that the timers in between are due at once. */
int32_t arch_skip_time(struct vm *vm, uint64_t ms, thaw_error *error);

/* Just after the vCPUs have stopped, and just before they run. */
int32_t arch_pause(struct vm *vm, thaw_error *error);
int32_t arch_resume(struct vm *vm, thaw_error *error);

/* Sends an edge, from any thread. It is part of KVM's state by the time this returns. */
void arch_interrupt(struct vm *vm, uint32_t line);

/* While the vCPUs are paused: whether the guest has stopped for good. */
bool arch_has_halted(struct vm *vm);

/* Of a vCPU that is not running. False if KVM does not tell. */
bool arch_program_counter(const struct vcpu *cpu, uint64_t *address);

/* On a vCPU's thread, for an exit that is no access to a common device. False if unknown. */
bool arch_handle_exit(struct vm *vm, struct kvm_run *run);

#endif
