/* The KVM virtual machine: its memory slots, and a thread for each vCPU. */
#ifndef VMM_VM_H
#define VMM_VM_H

#include <linux/kvm.h>
#include <stdatomic.h>
#include <sys/ioctl.h>

#include "devices/device.h"
#include "devices/serial.h"
#include "snapshot/manifest.h"

/* vsock, rng, balloon and net, then the disks. */
#define FIXED_DEVICES 4
#define DEVICES_MAX (FIXED_DEVICES + DISKS_MAX)
#define DEVICE_PAGE 0x1000ULL

struct vcpu {
    struct vm *vm;
    int fd;
    struct kvm_run *run;
    pthread_t thread;
};

struct vm {
    int kvm;
    int fd;
    struct arch *arch;
    struct memory memory;
    struct serial serial;
    uint32_t device_count;
    struct device *devices[DEVICES_MAX];
    struct loop *disk_loop; /* has a thread of its own; NULL with no disks */
    uint32_t cpu_count;
    struct vcpu cpus[CPUS_MAX];

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t parked;
    pthread_cond_t resumed;
    uint32_t parked_threads;
    bool is_running;
    bool has_run;
};

/* Makes a KVM call, and returns from the caller if it fails. */
#define TRY_KVM(fd, request, argument, error)                                                      \
    do {                                                                                           \
        if (ioctl(fd, request, argument) < 0)                                                      \
            return fail_errno(error, "KVM refused " #request);                                     \
    } while (0)

/* Needs `kvm`, `memory` and `cpu_count`. The vCPUs start out paused. */
int32_t vm_create(struct vm *vm, thaw_error *error);

/* Makes the guest's kicks wake the device's thread without leaving the kernel. */
int32_t vm_connect_kicks(struct vm *vm, const struct device *device, thaw_error *error);

/* The rest is in vcpu.c. */
enum thread_place {
    ON_ANY_CPU,
    ON_ANOTHER_CPU, /* Linux often queues a new thread behind its parent, even beside an idle CPU */
};

int32_t thread_start(pthread_t *thread, enum thread_place place, void *(*run)(void *),
                     void *argument, thaw_error *error);

/* They live to the end. Once this returns, they make no call that the sealed jail forbids. */
int32_t vm_start_threads(struct vm *vm, thaw_error *error);

/* Returns when no vCPU runs and none has an access half done. */
void vcpus_pause(struct vm *vm);
void vcpus_resume(struct vm *vm);

#endif
