/* Checks a sandbox's options, and makes its settings and its size from them. */
#include <inttypes.h>
#include <string.h>

#include "lib/host/api.h"
#include "lib/host/cgroup.h"
#include "lib/launch/launch.h"

#define KNOWN_FLAGS (THAW_SANDBOX_COLD | THAW_SANDBOX_OWN_AGENT)
#define DISK_MIN MIB
#define CPU_PERCENT_MAX (100 * CPUS_MAX)
#define OWN_KERNEL_ARGS_ROOM 256
#define DEFAULT_MEMORY (512 * MIB)
#define DEFAULT_DISK (4 * GIB)
#define DEFAULT_FREE_DISK GIB

static int32_t check_machine(thaw_sandbox_options *options, thaw_error *error)
{
    if (options->cpus > CPUS_MAX)
        return fail_invalid(error, "a sandbox has 1 to %d vCPUs, and not %u", CPUS_MAX,
                            options->cpus);
    if (options->memory_bytes &&
        (options->memory_bytes < MEMORY_MIN || options->memory_bytes > MEMORY_MAX))
        return fail_invalid(error,
                            "memory must be from 64 MiB to 64 GiB, and not %" PRIu64 " bytes",
                            options->memory_bytes);
    if (options->disk_bytes && (options->disk_bytes < DISK_MIN || options->disk_bytes > DISK_MAX))
        return fail_invalid(error,
                            "the disk must be from 1 MiB to 1 TiB, and not %" PRIu64 " bytes",
                            options->disk_bytes);
    if (options->kernel_args &&
        strlen(options->kernel_args) >= KERNEL_ARGS_MAX - OWN_KERNEL_ARGS_ROOM)
        return fail_invalid(error, "the kernel's arguments must be under %d bytes",
                            KERNEL_ARGS_MAX - OWN_KERNEL_ARGS_ROOM);
    if ((options->flags & THAW_SANDBOX_OWN_AGENT) && !options->kernel)
        return fail_invalid(error, "a guest with its own agent needs its own kernel");
    options->memory_bytes = round_up(options->memory_bytes, MEMORY_UNIT);
    options->disk_bytes = round_up(options->disk_bytes, MIB);
    if (options->kernel || options->initrd || options->kernel_args ||
        (options->disks && options->disks[0]))
        options->flags |= THAW_SANDBOX_COLD;
    return THAW_OK;
}

int32_t launch_read_options(thaw_sandbox_options *own, const thaw_sandbox_options *given,
                            thaw_error *error)
{
    TRY(API_READ(own, given, error));
    if ((own->flags & ~(uint32_t)KNOWN_FLAGS) || (own->required_jail & ~(uint32_t)THAW_JAIL_ALL) ||
        (own->clear_limits & ~(uint64_t)THAW_LIMIT_ALL))
        return fail(error, THAW_E_UNSUPPORTED, "a flag needs a libthaw newer than %s",
                    THAW_VERSION);
    TRY(check_machine(own, error));
    for (size_t i = 0; own->env && own->env[i]; i++) {
        if (own->env[i][0] == '=' || !strchr(own->env[i], '='))
            return fail_invalid(error, "'%s' is not NAME=value", own->env[i]);
    }
    if (own->cpu_percent > CPU_PERCENT_MAX)
        return fail_invalid(error, "a CPU limit is from 1 to %d percent", CPU_PERCENT_MAX);
    if (own->cpu_percent > 0)
        TRY(cgroup_check(error));
    if (own->mounts)
        TRY(thaw_mount_check(own->mounts, error));
    if (own->network)
        TRY(thaw_network_check(own->network, error));
    return own->audit ? audit_check(own->audit, error) : THAW_OK;
}

int32_t launch_check_keeps_machine(const thaw_sandbox_options *options, thaw_error *error)
{
    if (options->from || options->flags || options->cpus || options->memory_bytes ||
        options->disk_bytes)
        return fail_invalid(error, "a sandbox keeps the machine that it was created with");
    return THAW_OK;
}

int32_t launch_load_settings(struct launch *launch, const struct snapshot *source,
                             enum transition way, thaw_error *error)
{
    if (source && !settings_load(&launch->settings, snapshot_metadata(source), way))
        return fail_no_memory(error);
    settings_apply_limits(&launch->settings, launch->options);
    return THAW_OK;
}

int32_t launch_choose_shape(const thaw_sandbox_options *options, const struct snapshot *source,
                            struct shape *shape, thaw_error *error)
{
    const struct manifest *manifest = source ? &source->manifest : NULL;
    uint64_t root_size = manifest ? manifest->volumes[FIRST_DISK_VOLUME].size : 0;
    uint64_t roomy_size = MIN(DISK_MAX, round_up(root_size, GIB) + DEFAULT_FREE_DISK);
    struct shape usual = {1, DEFAULT_MEMORY, MAX(DEFAULT_DISK, roomy_size)};
    if (manifest && manifest->cpus > 0)
        usual = (struct shape){manifest->cpus, manifest->volumes[MEMORY_VOLUME].size, root_size};
    shape->cpus = options->cpus ? options->cpus : usual.cpus;
    shape->memory_bytes = options->memory_bytes ? options->memory_bytes : usual.memory_bytes;
    shape->disk_bytes = options->disk_bytes ? options->disk_bytes : usual.disk_bytes;

    if (shape->disk_bytes < root_size)
        return fail_invalid(error, "the disk is too small: its contents need %llu MiB",
                            round_up(root_size, MIB) / MIB);
    bool is_usual = shape->cpus == usual.cpus && shape->memory_bytes == usual.memory_bytes &&
                    shape->disk_bytes == usual.disk_bytes;
    if (manifest && manifest->machine && !is_usual && !(options->flags & THAW_SANDBOX_COLD))
        return fail_invalid(
            error,
            "'%s' has %u vCPU%s, %llu MiB of memory and %llu MiB of disk; only a cold boot "
            "can change that",
            options->from, usual.cpus, usual.cpus == 1 ? "" : "s", usual.memory_bytes / MIB,
            usual.disk_bytes / MIB);
    return THAW_OK;
}
