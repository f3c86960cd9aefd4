/* The monitor's end of its wire, with the input as requests and as damage to a saved machine. */
#include <sys/socket.h>

#include "tests/support/fake_kvm.h"
#include "tests/support/fuzz.h"
#include "tests/support/fuzz_input.h"
#include "tests/support/volumes.h"
#include "vmm/working_set.h"

int monitor_main(void);
#define main monitor_main
#include "vmm/main.c" /* NOLINT(bugprone-suspicious-include): its handlers are static */
#undef main

#define STEPS_MAX 16
#define DAMAGES_MAX 8
#define CPUS 2

static struct monitor fuzzed;

static void add_fd(struct message *message, int fd)
{
    message->fds[message->fd_count++] = fd;
}

static void add_state(struct message *message, const struct buffer *machine)
{
    struct manifest manifest = {.cpus = CPUS, .volume_count = FIRST_DISK_VOLUME + 1};
    struct buffer file = {0};
    REQUIRE_OK(volume_grow(&manifest.volumes[MEMORY_VOLUME], MEMORY_MIN, error));
    REQUIRE_OK(volume_grow(&manifest.volumes[FIRST_DISK_VOLUME], MIB, error));
    manifest.machine = machine->data;
    manifest.machine_length = (uint32_t)machine->length;
    REQUIRE_OK(manifest_encode(&manifest, &file, error));
    add_fd(message, file_holding(file.data, file.length));
    manifest_close(&manifest);
    buffer_free(&file);
}

/* Either overwrites a byte, or lengthens the field whose length stands at that place. */
static void damage(struct buffer *state, struct script *script)
{
    size_t place = NEXT(uint16_t, script) % (state->length - sizeof(uint32_t));
    uint8_t value = NEXT(uint8_t, script);
    struct script inserted = script_part(script, NEXT(uint8_t, script));
    if (inserted.length == 0) {
        state->data[place] = value;
        return;
    }
    size_t field = place + sizeof(uint32_t);
    size_t rest = state->length - field;
    state->data[place] += inserted.length;
    buffer_add(state, inserted.data, inserted.length);
    memmove(state->data + field + inserted.length, state->data + field, rest);
    memcpy(state->data + field, inserted.data, inserted.length);
}

static void add_damaged_state(struct message *message, struct script *script)
{
    struct vm *vm = &fuzzed.machine.vm;
    struct buffer state = {0};
    REQUIRE_OK(arch_save(vm, &state, error));
    serial_save(&vm->serial, &state);
    for (uint32_t i = 0; i < vm->device_count; i++)
        device_save(vm->devices[i], &state);
    struct script runs = script_part(script, NEXT(uint8_t, script));
    for (enum working_set set = WORKING_SET_START; set < WORKING_SET_COUNT; set++)
        working_set_save_inherited(set, (struct decoder){runs.data, runs.length, false}, &state);
    for (int left = NEXT(uint8_t, script) % DAMAGES_MAX; left > 0; left--)
        damage(&state, script);
    add_state(message, &state);
#ifdef __x86_64__
    if (NEXT(uint8_t, script) % 2)
        vm->arch->cpuid.count = 0; /* as in a new monitor */
#endif
}

static void add_profile(struct message *message, struct script *script)
{
    AUTO_BUFFER struct buffer file = {0};
    struct script lists = script_part(script, NEXT(uint8_t, script));
    buffer_add_text(&file, "THAWHINT");
    encode_u32(&file, 1);
    buffer_add(&file, lists.data, lists.length);
    add_fd(message, file_holding(file.data, file.length));
}

static void add_fds(struct message *message, struct script *script)
{
    int pair[2];
    struct script kernel;
    switch (message->request.type) {
    case REQUEST_REBASE:
    case REQUEST_LOAD:
        add_damaged_state(message, script);
        break;
    case REQUEST_BOOT:
        kernel = script_part(script, NEXT(uint16_t, script));
        add_fd(message, file_holding(kernel.data, kernel.length));
        add_fd(message, file_holding(kernel.data, kernel.length));
        break;
    case REQUEST_USE_PROFILE:
        add_profile(message, script);
        break;
    case REQUEST_SAVE:
    case REQUEST_RECORD_PROFILE:
    case REQUEST_WORKING_SET:
    case REQUEST_CONNECT:
    case REQUEST_ACCEPT:
    case REQUEST_ATTACH_NETWORK:
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
        close(pair[0]);
        add_fd(message, pair[1]);
        break;
    default:
        break;
    }
}

static void create(void)
{
    static struct monitor_facts facts;
    struct create_request request = {.cpus = CPUS, .memory_bytes = MEMORY_MIN, .disk_count = 1};
    struct message first = {.request.type = REQUEST_REBASE};
    fuzzed = (struct monitor){.facts = &facts};
    REQUIRE(loop_open(&fuzzed.loop));
    /* An empty page map says that no page has changed. */
    REQUIRE_OK(
        machine_create(&fuzzed.machine, &request, -1, file_holding("", 0), &fuzzed.loop, error));
    add_state(&first, &(struct buffer){0});
    add_fd(&first, file_holding("", 0));
    REQUIRE_OK(obey(&fuzzed, &first, error));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct script script = {data, size};
    signal(SIGPIPE, SIG_IGN);
    create();
    for (int i = 0; i < STEPS_MAX && script.length > 0; i++) {
        struct message message = {.request.type = NEXT(uint8_t, &script)};
        /* A short pattern is repeated over all the arguments, so text may lack its end. */
        struct script pattern = script_part(&script, NEXT(uint8_t, &script));
        for (size_t at = 0; pattern.length > 0 && at < KERNEL_ARGS_MAX; at++)
            message.request.boot.kernel_args[at] = (char)pattern.data[at % pattern.length];
        add_fds(&message, &script);
        if (obey(&fuzzed, &message, NULL) != THAW_OK)
            break;
        loop_run_once(&fuzzed.loop, 0);
        loop_run_once(&fuzzed.machine.disk_loop, 0);
        deadline_left_ms(fuzzed.end_of_life);
    }
    destroy_machine(&fuzzed.machine);
    close(fuzzed.loop.epoll);
    return 0;
}
