/*
 * A KVM that accepts everything and runs nothing, so that a whole machine can be made and loaded
 * anywhere. It is a header, since in the support archive it would replace the real one everywhere.
 */
#pragma once

#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "tests/support/volumes.h"
#include "vmm/machine.h"
#include "vmm/working_set.h"

#ifdef __x86_64__
#include "vmm/x86_64/x86.h"
#endif

#define RUN_SIZE 4096
#define TSC_KHZ 2000000
#define FAKE_PROGRAM_COUNTER 0xabc0

static void (*watch_kvm)(unsigned long request, const void *argument);
static bool fake_kvm_is_old; /* so it has no optional capability, and cannot map pages ahead */

int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    uint32_t *count = va_arg(arguments, uint32_t *);
    va_end(arguments);
    if (watch_kvm)
        watch_kvm(request, count);
    if (fake_kvm_is_old && _IOC_NR(request) == KVM_PRE_FAULT_NUMBER)
        return -1;
    switch (request) {
    case KVM_CHECK_EXTENSION:
        return !fake_kvm_is_old;
    case KVM_GET_API_VERSION:
        return KVM_API_VERSION;
    case KVM_GET_VCPU_MMAP_SIZE:
        return RUN_SIZE;
    case KVM_CREATE_VM:
    case KVM_CREATE_VCPU:
        return file_holding((char[RUN_SIZE]){0}, RUN_SIZE);
#ifdef __x86_64__
    case KVM_GET_REGS:
        ((struct kvm_regs *)count)->rip = FAKE_PROGRAM_COUNTER;
        return 0;
    case KVM_GET_TSC_KHZ:
        return TSC_KHZ;
    case KVM_GET_SUPPORTED_CPUID:
        ((struct cpuid_table *)count)->entries[0].function = 1;
        return (int)(*count = 2);
    case KVM_GET_MSR_INDEX_LIST:
        return (int)(*count = 2);
    case KVM_GET_MSRS:
    case KVM_SET_MSRS:
        return (int)*count;
#else
    case KVM_GET_ONE_REG: /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        *(uint64_t *)((struct kvm_one_reg *)count)->addr = FAKE_PROGRAM_COUNTER;
        return 0;
#endif
    case FIONBIO:
        return (int)syscall(SYS_ioctl, fd, request, count);
    default:
        return _IOC_TYPE(request) == KVMIO ? 0 : -1;
    }
}

/* In place of vmm/vcpu.c: there are no threads. */
int32_t thread_start(pthread_t *thread, enum thread_place place, void *(*run)(void *),
                     void *argument, thaw_error *error)
{
    (void)thread, (void)place, (void)run, (void)argument;
    return fail(error, THAW_E_UNSUPPORTED, "the fake KVM runs nothing");
}

int32_t vm_start_threads(struct vm *vm, thaw_error *error)
{
    return thread_start(NULL, ON_ANY_CPU, NULL, vm, error);
}

void vcpus_pause(struct vm *vm)
{
    vm->is_running = false;
}

void vcpus_resume(struct vm *vm)
{
    vm->is_running = vm->has_run = true;
}

/* A real monitor leaves all this to its exit. */
static inline void destroy_machine(struct machine *machine)
{
    for (uint32_t i = 0; i < machine->vm.device_count; i++)
        device_destroy(machine->vm.devices[i]);
    for (uint32_t i = 0; i < machine->vm.cpu_count; i++) {
        munmap(machine->vm.cpus[i].run, RUN_SIZE);
        close(machine->vm.cpus[i].fd);
    }
    free(machine->vm.arch);
    disk_close(&machine->disks[0]);
    memory_close(&machine->vm.memory);
    manifest_close(machine->base);
    free(machine->base);
    close(machine->vm.fd);
    close(machine->disk_loop.epoll);
    buffer_free(&machine->working_sets);
    learned_profile_close(&machine->learned);
}
