#include "vmm/vm.h"

#include <linux/virtio_mmio.h>
#include <sys/mman.h>

#include "vmm/arch.h"

static int32_t add_slot(struct vm *vm, uint64_t end, thaw_error *error)
{
    const struct memory_layout *layout = &vm->memory.layout;
    uint64_t start = vm->registered_bytes;
    if (end <= start)
        return THAW_OK;
    struct kvm_userspace_memory_region slot = {
        .slot = vm->slot_count,
        .guest_phys_addr = start < layout->low_size
                               ? layout->low_address + start
                               : layout->high_address + (start - layout->low_size),
        .memory_size = end - start,
        .userspace_addr = (uintptr_t)(vm->memory.host + start),
    };
    TRY_KVM(vm->fd, KVM_SET_USER_MEMORY_REGION, &slot, error);
    vm->slot_count++;
    vm->registered_bytes = end;
    return THAW_OK;
}

int32_t vm_register_memory(struct vm *vm, uint64_t bytes, thaw_error *error)
{
    pthread_mutex_lock(&vm->lock);
    int32_t status = add_slot(vm, MIN(bytes, vm->memory.layout.low_size), error);
    if (status == THAW_OK)
        status = add_slot(vm, MIN(bytes, vm->memory.size), error);
    pthread_mutex_unlock(&vm->lock);
    return status;
}

static int32_t create_vcpus(struct vm *vm, thaw_error *error)
{
    int run_size = ioctl(vm->kvm, KVM_GET_VCPU_MMAP_SIZE, 0);
    for (uint32_t i = 0; i < vm->cpu_count; i++) {
        struct vcpu *cpu = &vm->cpus[i];
        cpu->vm = vm;
        cpu->fd = ioctl(vm->fd, KVM_CREATE_VCPU, (unsigned long)i);
        if (cpu->fd < 0)
            return fail_errno(error, "cannot create vCPU %u", i);
        cpu->run = mmap(NULL, (size_t)run_size, PROT_READ | PROT_WRITE, MAP_SHARED, cpu->fd, 0);
        if (cpu->run == MAP_FAILED)
            return fail_errno(error, "cannot map vCPU %u", i);
    }
    return THAW_OK;
}

/* Memory goes first: a slot that is added after a bus device waits for a whole grace period. */
int32_t vm_create(struct vm *vm, uint64_t eager_memory_bytes, thaw_error *error)
{
    if (ioctl(vm->kvm, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
        return fail(error, THAW_E_NO_KVM, "/dev/kvm does not speak KVM's API");
    TRY(arch_create_vm(vm, error));
    TRY(vm_register_memory(vm, eager_memory_bytes, error));
    if (eager_memory_bytes < vm->memory.size) {
        /* An access to the rest that KVM cannot emulate must reach us, not fault in the guest. */
        struct kvm_enable_cap exits = {.cap = KVM_CAP_EXIT_ON_EMULATION_FAILURE, .args = {1}};
        if (ioctl(vm->fd, KVM_ENABLE_CAP, &exits) < 0)
            TRY(vm_register_memory(vm, vm->memory.size, error));
    }
    TRY(arch_before_cpus(vm, error));
    TRY(create_vcpus(vm, error));
    return arch_after_cpus(vm, error);
}

int32_t vm_connect_kicks(struct vm *vm, const struct device *device, thaw_error *error)
{
    /* One for all of a device's queues, since some kernels take a grace period for each. */
    struct kvm_ioeventfd kick = {
        .addr =
            platform.first_device_address + device->slot * DEVICE_PAGE + VIRTIO_MMIO_QUEUE_NOTIFY,
        .len = sizeof(uint32_t),
        .fd = device->kick_fd,
    };
    TRY_KVM(vm->fd, KVM_IOEVENTFD, &kick, error);
    return THAW_OK;
}
