/* thaw-vmm: runs one sandbox for libthaw, and ends when its control socket closes. */
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/confine.h"
#include "base/io.h"
#include "devices/net.h"
#include "devices/vsock.h"
#include "vmm/jail.h"
#include "vmm/machine.h"
#include "vmm/report.h"

#define USUAL_DESCRIPTORS 512

struct message {
    struct monitor_request request;
    int fds[IO_MESSAGE_FDS_MAX];
    size_t fd_count;
};

struct monitor {
    struct machine machine;
    struct loop loop;
    struct watch control;
    struct monitor_facts *facts;
    deadline_t end_of_life;
    uint64_t idle_ms;
    deadline_t last_request;
};

#ifdef __SANITIZE_THREAD__
/* The monitor has no environment to take this from, and a race must fail the test. */
__attribute__((visibility("default"))) const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
    return "halt_on_error=1";
}
#endif

static bool receive(struct message *message)
{
    message->fd_count = COUNT_OF(message->fds);
    message->fds[0] = message->fds[1] = -1;
    return io_receive_message(HELPER_CONTROL_FD, &message->request, sizeof message->request,
                              message->fds, &message->fd_count) == sizeof message->request;
}

static void acknowledge(const struct monitor_request *request)
{
    if (request->sequence != 0)
        io_send_all(HELPER_CONTROL_FD, &request->sequence, sizeof request->sequence,
                    DEADLINE_NEVER);
}

static int32_t boot(struct machine *machine, struct message *message, thaw_error *error)
{
    message->request.boot.kernel_args[KERNEL_ARGS_MAX - 1] = '\0';
    struct boot_files files = {
        .kernel = message->fds[0],
        .initrd_parts = message->fds + 1,
        .initrd_part_count = MAX(message->fd_count, 1) - 1,
        .kernel_args = message->request.boot.kernel_args,
    };
    int32_t status = machine_boot(machine, &files, error);
    for (size_t i = 0; i < message->fd_count; i++)
        close(message->fds[i]);
    return status;
}

static int32_t save(struct machine *machine, const struct message *message, thaw_error *error)
{
    AUTO_CLOSE int stream = message->fds[0];
    TRY(machine_pause(machine, error));
    if (message->request.type == REQUEST_WORKING_SET)
        return machine_send_working_set(machine, stream, error);
    return machine_save(machine, stream, error);
}

static int32_t obey(struct monitor *monitor, struct message *message, thaw_error *error)
{
    const struct monitor_request *request = &message->request;
    struct machine *machine = &monitor->machine;
    struct device **devices = machine->vm.devices;
    switch (request->type) {
    case REQUEST_REBASE:
        return machine_rebase(machine, message->fds, message->fd_count, error);
    case REQUEST_LOAD:
        TRY(machine_pause(machine, error));
        return machine_load(machine, message->fds, message->fd_count, request->load.cpu_is_checked,
                            error);
    case REQUEST_BOOT:
        return boot(machine, message, error);
    case REQUEST_PAUSE:
        return machine_pause(machine, error);
    case REQUEST_RESUME:
        return machine_resume(machine, error);
    case REQUEST_SKIP_TIME:
        TRY(machine_pause(machine, error));
        TRY(arch_skip_time(&machine->vm, TIME_SKIP_MS, error));
        return machine_resume(machine, error);
    case REQUEST_SAVE:
    case REQUEST_WORKING_SET:
        return save(machine, message, error);
    case REQUEST_USE_PROFILE:
        learned_profile_load(&machine->learned, &machine->vm.memory, message->fds[0]);
        close_fd(&message->fds[0]);
        return THAW_OK;
    case REQUEST_RECORD_PROFILE:
        machine_send_profile(machine, message->fds[0]);
        close_fd(&message->fds[0]);
        return THAW_OK;
    case REQUEST_CONNECT:
        machine_expect_stream(machine, request->stream.flags);
        vsock_connect(devices[VSOCK_SLOT], request->stream.port, request->stream.flags,
                      message->fds[0]);
        return THAW_OK;
    case REQUEST_ACCEPT:
        vsock_accept(devices[VSOCK_SLOT], request->stream.port, message->fds[0]);
        return THAW_OK;
    case REQUEST_STOP_LISTENING:
        vsock_stop_listening(devices[VSOCK_SLOT], request->stream.port);
        return THAW_OK;
    case REQUEST_ATTACH_NETWORK:
        net_attach(devices[NET_SLOT], message->fds[0], request->network.bytes_per_second);
        return THAW_OK;
    case REQUEST_START_TIMERS:
        monitor->end_of_life = deadline_from_option(request->timers.lifetime_ms, THAW_FOREVER);
        monitor->idle_ms = request->timers.idle_ms;
        return THAW_OK;
    case REQUEST_REPORT:
        machine_count(machine, monitor->facts);
        return THAW_OK;
    default:
        return fail(error, THAW_E_MONITOR, "the monitor got the unknown request %u", request->type);
    }
}

static void on_control(struct watch *watch, uint32_t events)
{
    (void)events;
    struct monitor *monitor = CONTAINER_OF(watch, struct monitor, control);
    struct message message;
    thaw_error error;
    if (!receive(&message))
        _exit(EXIT_SUCCESS);
    if (obey(monitor, &message, &error) != THAW_OK)
        report_failure(&error);
    if (message.request.type != REQUEST_REPORT)
        monitor->last_request = clock_now_ns();
    acknowledge(&message.request);
}

/* Ends the sandbox if its time is up, and otherwise says when to look again. */
static deadline_t check_timers(struct monitor *monitor)
{
    if (deadline_left_ms(monitor->end_of_life) == 0)
        report_end(THAW_E_STOPPED, "the sandbox reached the end of its lifetime");
    if (monitor->idle_ms == 0)
        return monitor->end_of_life;
    int64_t now = clock_now_ns();
    deadline_t streams_since = vsock_idle_since(monitor->machine.vm.devices[VSOCK_SLOT]);
    int64_t idle_ns = now - MIN(now, MAX(streams_since, monitor->last_request));
    uint64_t idle_ms = (uint64_t)(idle_ns / NS_PER_MS);
    if (idle_ms >= monitor->idle_ms)
        report_end(THAW_E_STOPPED, "the sandbox was idle for longer than its limit");
    deadline_t end_of_idling = deadline_from_option(monitor->idle_ms - idle_ms, THAW_FOREVER);
    return MIN(monitor->end_of_life, end_of_idling);
}

struct building {
    struct monitor *monitor;
    const struct message *message;
    int pagemap;
};

static void *build_machine(void *argument)
{
    const struct building *building = argument;
    struct monitor *monitor = building->monitor;
    thaw_error error;
    if (machine_create(&monitor->machine, &building->message->request.create,
                       building->message->fds[1], building->pagemap, &monitor->loop,
                       &error) != THAW_OK)
        report_failure(&error);
    return NULL;
}

/*
 * Namespaces take as long as KVM's set-up, so a second thread does that meanwhile. It is outside
 * the jail, but has ended before anything of a guest's is read.
 */
static int32_t confine_and_build(struct monitor *monitor, const struct message *message,
                                 struct jail *jail, int64_t *jailed_ns, thaw_error *error)
{
    const struct create_request *request = &message->request.create;
    struct building building = {monitor, message, jail->pagemap};
    pthread_t builder;
    if (request->cpus == 0)
        return jail_finish(jail, request, error);
    TRY(thread_start(&builder, ON_ANOTHER_CPU, build_machine, &building, error));
    int32_t status = jail_finish(jail, request, error);
    *jailed_ns = clock_now_ns();
    pthread_join(builder, NULL);
    TRY(status);
    return vm_start_threads(&monitor->machine.vm, error);
}

static int32_t start(struct monitor *monitor, const struct message *message, thaw_error *error)
{
    struct monitor_facts *facts = monitor->facts;
    struct jail jail;
    if (message->request.create.wire_version != MONITOR_WIRE_VERSION)
        return fail(error, THAW_E_MONITOR, "libthaw and thaw-vmm are from different releases");
    if (!loop_open(&monitor->loop) ||
        !loop_add(&monitor->loop, HELPER_CONTROL_FD, EPOLLIN, &monitor->control))
        return fail_errno(error, "cannot make the monitor's loop");
    /* Once there are threads, each growth of the descriptor table waits for a grace period. */
    close(fcntl(HELPER_CONTROL_FD, F_DUPFD_CLOEXEC, USUAL_DESCRIPTORS - 1));

    TRY(jail_begin(&jail, error));
    TRY(confine_and_build(monitor, message, &jail, &facts->jailed_ns, error));
    int64_t sealing_ns = clock_now_ns();
    TRY(jail_seal(&jail, error));
    facts->jail = jail.layers;
    facts->created_ns = clock_now_ns();
    facts->jailed_ns += facts->created_ns - sealing_ns; /* the filter counts as jail */
    return THAW_OK;
}

int main(void)
{
    static struct monitor monitor = {.control.ready = on_control, .end_of_life = DEADLINE_NEVER};
    int64_t started_ns = clock_now_ns();
    struct message message;
    thaw_error error;

    confine_inheritance(HELPER_CONTROL_FD + 1);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* With more arenas, glibc would open files under /proc and /sys from inside the jail. */
    mallopt(M_ARENA_MAX, 1);
    if (!receive(&message) || message.request.type != REQUEST_CREATE) {
        fputs("thaw-vmm is started by libthaw; try `thaw run`\n", stderr);
        return EXIT_FAILURE;
    }
    monitor.facts = report_open(message.fds[0]);
    monitor.facts->started_ns = started_ns;
    if (start(&monitor, &message, &error) != THAW_OK)
        report_failure(&error);
    acknowledge(&message.request);
    for (;;) {
        deadline_t next_look = machine_tend_memory(&monitor.machine);
        deadline_t next_timer = check_timers(&monitor);
        loop_run_once(&monitor.loop, MIN(next_look, next_timer));
    }
}
