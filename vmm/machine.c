#include "vmm/machine.h"

#include "devices/balloon.h"
#include "devices/net.h"
#include "devices/rng.h"
#include "devices/vsock.h"
#include "vmm/report.h"
#include "vmm/working_set.h"

/* A slot fixes a device's address and line in the guest, so this order is a stored format. */
static const struct device_type *const fixed_devices[FIXED_DEVICES] = {
    [VSOCK_SLOT] = &vsock_type,
    [RNG_SLOT] = &rng_type,
    [BALLOON_SLOT] = &balloon_type,
    [NET_SLOT] = &net_type,
};

static void interrupt_for_device(struct device_host *host, uint32_t slot)
{
    arch_interrupt(&CONTAINER_OF(host, struct machine, host)->vm,
                   platform.first_device_line + slot);
}

static void interrupt_for_serial(struct serial *serial)
{
    arch_interrupt(CONTAINER_OF(serial, struct vm, serial), platform.serial_line);
}

static void write_console(struct serial *serial, uint8_t byte)
{
    report_console(byte);
    power_off_read_console(&CONTAINER_OF(serial, struct machine, vm.serial)->power_off, byte);
}

static void give_up(struct device_host *host, const thaw_error *error)
{
    (void)host;
    report_failure(error);
}

static int32_t create_devices(struct machine *machine, uint32_t disk_count, struct loop *loop,
                              thaw_error *error)
{
    struct vm *vm = &machine->vm;
    for (uint32_t slot = 0; slot < FIRST_DISK_SLOT + disk_count; slot++) {
        bool is_disk = slot >= FIRST_DISK_SLOT;
        TRY(device_create(is_disk ? &block_type : fixed_devices[slot], &machine->host, slot,
                          is_disk ? vm->disk_loop : loop, &vm->devices[slot], error));
        TRY(vm_connect_kicks(vm, vm->devices[slot], error));
        vm->device_count++;
    }
    return THAW_OK;
}

int32_t machine_create(struct machine *machine, const struct create_request *request, int kvm,
                       int pagemap, struct loop *loop, thaw_error *error)
{
    struct vm *vm = &machine->vm;
    if (request->cpus > CPUS_MAX || request->disk_count > DISKS_MAX)
        return fail_invalid(error, "too many vCPUs or disks");
    vm->kvm = kvm;
    vm->cpu_count = request->cpus;
    vm->serial.output = write_console;
    vm->serial.interrupt = interrupt_for_serial;
    pthread_mutex_init(&vm->serial.lock, NULL);
    pthread_mutex_init(&vm->lock, NULL);
    pthread_cond_init(&vm->parked, NULL);
    pthread_cond_init(&vm->resumed, NULL);
    machine->host = (struct device_host){
        .memory = &vm->memory, .interrupt = interrupt_for_device, .give_up = give_up};
    power_off_open(&machine->power_off, vm, loop);
    machine->disk_account.rate.bytes_per_second = request->disk_bytes_per_second;
    machine->recorded_set = request->recorded_set;
    machine->recorder = request->recorded_set || request->learns ? working_set_open_recorder() : -1;
    if (request->disk_count > 0) {
        if (!loop_open(&machine->disk_loop))
            return fail_errno(error, "cannot make the disks' loop");
        vm->disk_loop = &machine->disk_loop;
    }

    TRY(memory_open(&vm->memory, request->memory_bytes, &platform.memory, pagemap, error));
    TRY(vm_create(vm, error));
    return create_devices(machine, request->disk_count, loop, error);
}

int32_t machine_pause(struct machine *machine, thaw_error *error)
{
    struct vm *vm = &machine->vm;
    if (!vm->is_running)
        return THAW_OK;
    vcpus_pause(vm);
    /* Their last interrupts reach KVM before its state can be read. */
    for (uint32_t i = 0; i < vm->device_count; i++)
        device_pause(vm->devices[i]);
    return arch_pause(vm, error);
}

int32_t machine_resume(struct machine *machine, thaw_error *error)
{
    struct vm *vm = &machine->vm;
    if (vm->is_running)
        return THAW_OK;
    TRY(arch_resume(vm, error));
    for (uint32_t i = 0; i < vm->device_count; i++)
        device_resume(vm->devices[i]);
    vcpus_resume(vm);
    return THAW_OK;
}

deadline_t machine_tend_memory(struct machine *machine)
{
    /* Huge pages would hide which pages a recording touches. */
    if (!machine->vm.is_running || machine->recorded_set)
        return DEADLINE_NEVER;
    struct huge_pages *pages = &machine->huge_pages;
    deadline_t next_look = huge_pages_look(pages, &machine->vm);
    learned_profile_follow(&machine->learned, &machine->vm,
                           pages->faults_at_look - pages->faults_at_rebase);
    return next_look;
}

void machine_expect_stream(struct machine *machine, uint32_t flags)
{
    struct vm *vm = &machine->vm;
    struct decoder *set = &machine->loaded_sets[flags & STREAM_CELL     ? WORKING_SET_CELL
                                                : flags & STREAM_PYTHON ? WORKING_SET_PYTHON
                                                                        : WORKING_SET_NONE];
    huge_pages_expect_work(&machine->huge_pages);
    if (set->length == 0 || !vm->is_running)
        return;
    vcpus_pause(vm);
    working_set_fault_in(vm, *set, machine->loaded_sets[WORKING_SET_START]);
    machine->applied_sets[set - machine->loaded_sets] = *set;
    *set = (struct decoder){0};
    huge_pages_restart(&machine->huge_pages);
    vcpus_resume(vm);
}

static uint32_t disk_count_of(const struct machine *machine)
{
    return machine->vm.device_count - FIRST_DISK_SLOT;
}

/* Reads the state file, and gives each layer its descriptor. Says how many that took. */
static int32_t read_base(const struct machine *machine, struct manifest *base, const int *fds,
                         size_t fd_count, size_t *used, thaw_error *error)
{
    AUTO_CLOSE int state = fd_count > 0 ? fds[0] : -1;
    TRY(manifest_read(base, state, error));
    *used = 1;
    for (uint32_t i = 0; i < base->volume_count; i++) {
        for (uint32_t j = 0; j < base->volumes[i].layer_count; j++, ++*used)
            base->volumes[i].layers[j].fd = *used < fd_count ? fds[*used] : -1;
    }
    size_t scratch_count = machine->base ? 0 : disk_count_of(machine);
    if (fd_count != *used + scratch_count)
        return fail(error, THAW_E_LIMIT, "the monitor did not get all of the snapshot's files");
    if (base->cpus != machine->vm.cpu_count ||
        base->volume_count != FIRST_DISK_VOLUME + disk_count_of(machine) ||
        base->volumes[MEMORY_VOLUME].size != machine->vm.memory.size ||
        (machine->base && !manifest_same_machine(base, machine->base)))
        return fail(error, THAW_E_INCOMPATIBLE, "the snapshot is of another machine");
    return THAW_OK;
}

static int32_t lay_over(struct machine *machine, const struct manifest *base, const int *scratch,
                        enum rebase_way way, thaw_error *error)
{
    struct vm *vm = &machine->vm;
    const struct volume *memory = &base->volumes[MEMORY_VOLUME];
    if (!machine->base)
        working_set_mark_written(working_set_peek(WORKING_SET_START, base),
                                 &vm->memory.guessed_blocks);
    TRY(memory_rebase(&vm->memory, memory, way, error));
    for (uint32_t i = 0; i < disk_count_of(machine); i++) {
        const struct volume *volume = &base->volumes[FIRST_DISK_VOLUME + i];
        if (machine->base) {
            disk_rebase(&machine->disks[i], volume);
            continue;
        }
        TRY(disk_open(&machine->disks[i], volume, scratch[i], error));
        block_attach(vm->devices[FIRST_DISK_SLOT + i], &machine->disks[i], &machine->disk_account);
    }
    return THAW_OK;
}

static int32_t rebase(struct machine *machine, const int *fds, size_t fd_count, enum rebase_way way,
                      thaw_error *error)
{
    size_t used = 0;
    struct manifest *base = calloc(1, sizeof *base);
    if (!base)
        return fail_no_memory(error);
    int32_t status = read_base(machine, base, fds, fd_count, &used, error);
    if (status == THAW_OK)
        status = lay_over(machine, base, fds + used, way, error);
    if (machine->base) {
        manifest_close(machine->base);
        learned_profile_close(&machine->learned);
    }
    free(machine->base);
    machine->base = base;
    memset(machine->loaded_sets, 0, sizeof machine->loaded_sets);
    memset(machine->applied_sets, 0, sizeof machine->applied_sets);
    return status;
}

int32_t machine_rebase(struct machine *machine, const int *fds, size_t fd_count, thaw_error *error)
{
    huge_pages_restart(&machine->huge_pages);
    return rebase(machine, fds, fd_count, REBASE_DROP, error);
}

static void load_working_sets(struct machine *machine, struct decoder *decoder)
{
    machine->working_sets.length = 0;
    for (enum working_set set = WORKING_SET_START; set < WORKING_SET_COUNT; set++) {
        struct decoder runs = working_set_load(set, decoder);
        working_set_save_inherited(set, runs, &machine->working_sets);
        /* After a reset they are in place already. */
        if (!machine->vm.has_run)
            machine->loaded_sets[set] = runs;
    }
    machine->applied_sets[WORKING_SET_START] = machine->loaded_sets[WORKING_SET_START];
    working_set_fault_in(&machine->vm, machine->loaded_sets[WORKING_SET_START],
                         (struct decoder){0});
}

int32_t machine_load(struct machine *machine, const int *fds, size_t fd_count, bool cpu_is_checked,
                     thaw_error *error)
{
    struct vm *vm = &machine->vm;
    TRY(rebase(machine, fds, fd_count, platform.has_coherent_code ? REBASE_OVERWRITE : REBASE_DROP,
               error));
    /* A clone that touches one new page should not pay for 2 MiB. A busy one gets them later. */
    memory_use_huge_pages(&vm->memory, false);
    if (!vm->has_run && !machine->recorded_set)
        machine->sees_reads = working_set_watch_reads(&vm->memory, machine->recorder);

    struct decoder decoder = {.data = machine->base->machine,
                              .length = machine->base->machine_length};
    TRY(arch_load(vm, &decoder, cpu_is_checked, error));
    TRY(serial_load(&vm->serial, &decoder, error));
    for (uint32_t i = 0; i < vm->device_count; i++)
        TRY(device_load(vm->devices[i], &decoder, error));
    load_working_sets(machine, &decoder);
    learned_profile_start(&machine->learned, vm);
    if (decoder.length > 0)
        return fail(error, THAW_E_INCOMPATIBLE, "the snapshot's machine needs a newer thaw");
    if (machine->recorded_set)
        working_set_start_recording(vm, machine->recorder);
    huge_pages_restart(&machine->huge_pages);
    return THAW_OK;
}

int32_t machine_boot(struct machine *machine, const struct boot_files *files, thaw_error *error)
{
    struct vm *vm = &machine->vm;
    /* A boot touches tens of MiB for the first time, and huge pages spare it most of the faults. */
    memory_use_huge_pages(&vm->memory, true);
    return arch_boot(vm, files, error);
}

static int32_t send_state(const struct buffer *state, struct sink *sink, thaw_error *error)
{
    uint32_t length = (uint32_t)state->length;
    TRY(sink->put(sink, &length, sizeof length, error));
    return sink->put(sink, state->data, length, error);
}

/* Sends nothing else on `stream`. */
static void send_alone(const struct buffer *record, int stream)
{
    AUTO_SOCKET_STREAM struct socket_stream socket = socket_stream(stream, DEADLINE_NEVER);
    if (!record->failed && send_state(record, &socket.sink, NULL) == THAW_OK)
        socket_stream_flush(&socket, NULL);
}

static int32_t send_all(struct machine *machine, const struct buffer *state, int stream,
                        thaw_error *error)
{
    AUTO_SOCKET_STREAM struct socket_stream socket = socket_stream(stream, DEADLINE_NEVER);
    struct sink *sink = &socket.sink;
    TRY(send_state(state, sink, error));
    TRY(memory_put_changes(&machine->vm.memory, sink, error));
    for (uint32_t i = 0; i < disk_count_of(machine); i++)
        TRY(disk_put_changes(&machine->disks[i], sink, error));
    return socket_stream_flush(&socket, error);
}

int32_t machine_save(struct machine *machine, int stream, thaw_error *error)
{
    struct vm *vm = &machine->vm;
    struct buffer state = {0};
    int32_t status = arch_save(vm, &state, error);
    serial_save(&vm->serial, &state);
    for (uint32_t i = 0; i < vm->device_count; i++)
        device_save(vm->devices[i], &state);
    buffer_add(&state, machine->working_sets.data, machine->working_sets.length);
    if (status == THAW_OK && state.failed)
        status = fail_no_memory(error);
    if (status == THAW_OK)
        send_all(machine, &state, stream, NULL);
    buffer_free(&state);
    return status;
}

int32_t machine_send_working_set(struct machine *machine, int stream, thaw_error *error)
{
    AUTO_BUFFER struct buffer record = {0};
    if (machine->recorded_set)
        working_set_save_recorded(&machine->vm, machine->recorded_set, &record);
    send_alone(&record, stream);
    return record.failed ? fail_no_memory(error) : THAW_OK;
}

void machine_send_profile(struct machine *machine, int stream)
{
    AUTO_BUFFER struct buffer file = {0};
    learned_profile_record(&machine->learned, &machine->vm, machine->applied_sets,
                           machine->sees_reads, &file);
    send_alone(&file, stream);
}

void machine_count(struct machine *machine, struct monitor_facts *facts)
{
    struct device *vsock = machine->vm.devices[VSOCK_SLOT];
    if (!vsock)
        return;
    pthread_mutex_lock(&vsock->lock);
    facts->vsock_is_down = !device_is_live(vsock);
    pthread_mutex_unlock(&vsock->lock);
    facts->used_ns = MAX(vsock_idle_since(vsock), net_idle_since(machine->vm.devices[NET_SLOT]));
    facts->free_page_reports = balloon_reports_served(machine->vm.devices[BALLOON_SLOT]);
    facts->disk_read_bytes = machine->disk_account.read_bytes;
    facts->disk_written_bytes = machine->disk_account.written_bytes;
    facts->changed_disk_bytes = 0;
    for (uint32_t i = FIRST_DISK_SLOT; i < machine->vm.device_count; i++)
        facts->changed_disk_bytes +=
            machine->disks[i - FIRST_DISK_SLOT].written_blocks * VOLUME_BLOCK;
}
