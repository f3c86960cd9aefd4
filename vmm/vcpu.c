/* The monitor's threads, and what they do with a vCPU's exits. */
#include "vmm/vm.h"

#include <sched.h>
#include <signal.h>
#include <string.h>

#include "vmm/arch.h"
#include "vmm/exit_reason.h"
#include "vmm/report.h"

#define KICK_SIGNAL SIGUSR1
#define THREAD_STACK_SIZE (256 * KIB)

static bool handle_mmio(struct vm *vm, struct kvm_run *run)
{
    uint64_t address = run->mmio.phys_addr;
    uint32_t length = MIN(run->mmio.len, sizeof run->mmio.data);
    bool is_write = run->mmio.is_write;
    uint64_t slot = (address - platform.first_device_address) / DEVICE_PAGE;

    if (!is_write)
        memset(run->mmio.data, 0, length);
    if (slot < vm->device_count) {
        device_mmio(vm->devices[slot], address % DEVICE_PAGE, run->mmio.data, length, is_write);
    } else if (platform.serial_address && address - platform.serial_address < SERIAL_REGISTERS) {
        serial_access(&vm->serial, address - platform.serial_address, run->mmio.data, is_write);
    } else {
        return false;
    }
    return true;
}

static void handle_exit(struct vcpu *cpu)
{
    struct vm *vm = cpu->vm;
    struct kvm_run *run = cpu->run;
    bool is_mmio = run->exit_reason == KVM_EXIT_MMIO;
    /* An address with nothing behind it reads as zeros, and ignores writes. */
    if ((is_mmio && handle_mmio(vm, run)) || arch_handle_exit(vm, run) || is_mmio)
        return;
    thaw_error error;
    exit_reason_explain(cpu, &error);
    report_failure(&error);
}

/*
 * KVM finishes a half-done access before it heeds immediate_exit, so only a failed run means
 * stopped. EAGAIN is how a vCPU wakes from waiting to be started, which the first never does. There
 * it means that KVM could not start its own worker thread.
 */
static void run_until_paused(struct vcpu *cpu)
{
    for (;;) {
        if (ioctl(cpu->fd, KVM_RUN, 0) == 0)
            handle_exit(cpu);
        else if (errno == EAGAIN && cpu == &cpu->vm->cpus[0])
            report_end(THAW_E_LIMIT, "KVM cannot start its worker thread: " TASK_LIMIT_REACHED);
        else if (errno != EINTR && errno != EAGAIN)
            report_end(THAW_E_STOPPED, "KVM could not run the guest: %s", strerrordesc_np(errno));
        else if (__atomic_load_n(&cpu->run->immediate_exit, __ATOMIC_ACQUIRE))
            return;
    }
}

static void *run_vcpu(void *argument)
{
    struct vcpu *cpu = argument;
    struct vm *vm = cpu->vm;
    for (;;) {
        pthread_mutex_lock(&vm->lock);
        vm->parked_threads++;
        pthread_cond_signal(&vm->parked);
        while (!vm->is_running)
            pthread_cond_wait(&vm->resumed, &vm->lock);
        vm->parked_threads--;
        pthread_mutex_unlock(&vm->lock);
        run_until_paused(cpu);
    }
    return NULL;
}

static void *run_disks(void *argument)
{
    struct vm *vm = argument;
    pthread_mutex_lock(&vm->lock);
    vm->parked_threads++; /* for good, as far as pausing the vCPUs goes */
    pthread_cond_signal(&vm->parked);
    pthread_mutex_unlock(&vm->lock);
    for (;;)
        loop_run_once(vm->disk_loop, DEADLINE_NEVER);
    return NULL;
}

static void on_kick(int signal)
{
    (void)signal; /* its only job is to interrupt KVM_RUN */
}

static void avoid_this_cpu(pthread_attr_t *attributes)
{
    cpu_set_t others;
    int this_cpu = sched_getcpu();
    if (this_cpu < 0 || sched_getaffinity(0, sizeof others, &others) != 0)
        return;
    CPU_CLR(this_cpu, &others);
    if (CPU_COUNT(&others) > 0)
        pthread_attr_setaffinity_np(attributes, sizeof others, &others);
}

int32_t thread_start(pthread_t *thread, enum thread_place place, void *(*run)(void *),
                     void *argument, thaw_error *error)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (place == ON_ANOTHER_CPU)
        avoid_this_cpu(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    int failure = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    if (failure == EAGAIN)
        return fail(error, THAW_E_LIMIT, "cannot start the monitor's threads: " TASK_LIMIT_REACHED);
    errno = failure;
    return failure ? fail_errno(error, "cannot start the monitor's threads") : THAW_OK;
}

int32_t vm_start_threads(struct vm *vm, thaw_error *error)
{
    struct sigaction action = {.sa_handler = on_kick};
    sigaction(KICK_SIGNAL, &action, NULL);

    pthread_t disk_thread;
    if (vm->disk_loop)
        TRY(thread_start(&disk_thread, ON_ANY_CPU, run_disks, vm, error));
    for (uint32_t i = 0; i < vm->cpu_count; i++)
        TRY(thread_start(&vm->cpus[i].thread, ON_ANY_CPU, run_vcpu, &vm->cpus[i], error));
    vcpus_pause(vm); /* waits until they are up */
    return THAW_OK;
}

static void set_running(struct vm *vm, bool is_running)
{
    for (uint32_t i = 0; i < vm->cpu_count; i++)
        __atomic_store_n(&vm->cpus[i].run->immediate_exit, !is_running, __ATOMIC_RELEASE);
    vm->is_running = is_running;
}

void vcpus_pause(struct vm *vm)
{
    pthread_mutex_lock(&vm->lock);
    bool was_running = vm->is_running;
    set_running(vm, false);
    for (uint32_t i = 0; was_running && i < vm->cpu_count; i++)
        pthread_kill(vm->cpus[i].thread, KICK_SIGNAL);
    while (vm->parked_threads < vm->cpu_count + (vm->disk_loop != NULL))
        pthread_cond_wait(&vm->parked, &vm->lock);
    pthread_mutex_unlock(&vm->lock);
}

void vcpus_resume(struct vm *vm)
{
    pthread_mutex_lock(&vm->lock);
    set_running(vm, true);
    vm->has_run = true;
    pthread_mutex_unlock(&vm->lock);
    pthread_cond_broadcast(&vm->resumed);
}
