/*
 * Checks a snapshot of changed pages against the memory that the monitor really holds:
 *
 *     compare_memory MEMORY_MIB PYTHON_SCRIPT
 *
 * The script runs between a first snapshot and the one that is compared, with frames waiting on
 * the network device. Reading the monitor's memory takes root.
 */
#include <fcntl.h>
#include <linux/virtio_net.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "lib/sandbox/sandbox.h"

#define FRAMES 20
#define FRAME_SIZE 1000

static thaw_error error;

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "%s: %s\n", what, error.code ? error.message : strerror(errno));
        exit(EXIT_FAILURE);
    }
}

static void queue_frames(thaw_sandbox *sandbox)
{
    struct monitor_request request = {.type = REQUEST_ATTACH_NETWORK};
    int pair[2];
    uint8_t frame[sizeof(struct virtio_net_hdr_v1) + FRAME_SIZE] = {0};
    memset(frame + sizeof(struct virtio_net_hdr_v1), 0xff, FRAME_SIZE);
    require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0,
            "socketpair");
    for (int i = 0; i < FRAMES; i++)
        require(write(pair[0], frame, sizeof frame) > 0, "frame");
    require(!monitor_send(&sandbox->monitor, &request, &pair[1], 1, &error), "attach");
}

static int32_t run_out_of_space(struct layer_directory *layers, struct layer *layer,
                                thaw_error *failure)
{
    (void)layers;
    (void)layer;
    return fail(failure, THAW_E_NO_SPACE, "no space");
}

/* A layer is mapped at its own offsets, so any mapping of one tells where memory starts. */
static uint64_t find_memory(pid_t monitor)
{
    path_t line;
    unsigned long long start = 0;
    unsigned long long offset = 0;
    FILE *maps = fopen(path_format(line, "/proc/%d/maps", monitor), "re");
    require(maps != NULL, "maps");
    while (start == 0 && fgets(line, sizeof line, maps)) {
        if (strstr(line, LAYER_SUFFIX))
            require(sscanf(line, "%llx-%*x %*s %llx", &start, &offset) == 2, "a line of maps");
    }
    fclose(maps);
    return start - offset;
}

static uint64_t count_differences(pid_t monitor, const struct volume *saved)
{
    static uint8_t live[MEMORY_UNIT];
    static uint8_t stored[MEMORY_UNIT];
    path_t path;
    uint64_t base = find_memory(monitor);
    uint64_t differences = 0;
    AUTO_CLOSE int memory = open(path_format(path, "/proc/%d/mem", monitor), O_RDONLY | O_CLOEXEC);
    for (uint64_t offset = 0; offset < saved->size; offset += MEMORY_UNIT) {
        require(pread(memory, live, MEMORY_UNIT, (off_t)(base + offset)) == MEMORY_UNIT, "memory");
        require(volume_read_flat(saved, stored, MEMORY_UNIT, offset), "layers");
        for (size_t page = 0; page < MEMORY_UNIT; page += VOLUME_BLOCK)
            differences += memcmp(live + page, stored + page, VOLUME_BLOCK) != 0;
    }
    return differences;
}

int main(int argc, char **argv)
{
    require(argc == 3, "usage");
    thaw_store *store;
    thaw_sandbox *sandbox;
    thaw_sandbox_options options = {.size = sizeof options,
                                    .flags = THAW_SANDBOX_COLD,
                                    .memory_bytes = strtoull(argv[1], NULL, 0) * MIB};
    require(!thaw_store_open(NULL, &store, &error), "store");
    require(!thaw_sandbox_create(store, &options, &sandbox, &error), "create");
    require(!thaw_sandbox_snapshot(sandbox, "compared", THAW_FOREVER, &error), "snapshot");

    queue_frames(sandbox);
    const char *const command[] = {"python3", "-c", argv[2], NULL};
    thaw_exec_options exec = {.size = sizeof exec, .argv = command};
    thaw_run_result result = {.size = sizeof result};
    require(!thaw_sandbox_run(sandbox, &exec, NULL, 0, &result, &error), "run");
    require(result.status == 0, result.err);

    /* A snapshot that fails must not use the changes up. */
    struct snapshot *snapshot = NULL;
    struct host_directory full = scratch_layers(store);
    full.base.create = run_out_of_space;
    require(sandbox_capture(sandbox, ON_RUNNING_FORK, &full.base, DEADLINE_NEVER, &snapshot,
                            NULL) == THAW_E_NO_SPACE,
            "a capture with no space");
    require(!monitor_call(&sandbox->monitor, REQUEST_RESUME, DEADLINE_NEVER, &error), "resume");

    struct host_directory layers = scratch_layers(store);
    require(
        !sandbox_capture(sandbox, ON_RUNNING_FORK, &layers.base, DEADLINE_NEVER, &snapshot, &error),
        "capture");
    const struct volume *memory = &snapshot->manifest.volumes[MEMORY_VOLUME];
    printf("layers=%u differences=%llu\n", memory->layer_count,
           (unsigned long long)count_differences(sandbox->monitor.helper.pid, memory));
    snapshot_release(snapshot);
    thaw_sandbox_destroy(sandbox);
    require(!thaw_store_remove(store, "compared", 0, &error), "remove");
    thaw_store_close(store);
    return EXIT_SUCCESS;
}
