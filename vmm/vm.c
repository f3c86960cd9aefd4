#include "vmm/vm.h"

#include <linux/virtio_mmio.h>
#include <sys/mman.h>

#include "vmm/arch.h"

static int32_t add_slot(struct vm *vm, uint32_t number, uint64_t address, uint64_t start,
                        uint64_t end, thaw_error *error)
{
    struct kvm_userspace_memory_region slot = {
        .slot = number,
        .guest_phys_addr = address,
        .memory_size = end - start,
        .userspace_addr = (uintptr_t)(vm->memory.host + start),
    };
    if (end > start)
        TRY_KVM(vm->fd, KVM_SET_USER_MEMORY_REGION, &slot, error);
    return THAW_OK;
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
int32_t vm_create(struct vm *vm, thaw_error *error)
{
    if (ioctl(vm->kvm, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
        return fail(error, THAW_E_NO_KVM, "/dev/kvm does not speak KVM's API");
    TRY(arch_create_vm(vm, error));
    const struct memory_layout *layout = &vm->memory.layout;
    uint64_t low_end = MIN(vm->memory.size, layout->low_size);
    TRY(add_slot(vm, 0, layout->low_address, 0, low_end, error));
    TRY(add_slot(vm, 1, layout->high_address, low_end, vm->memory.size, error));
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
