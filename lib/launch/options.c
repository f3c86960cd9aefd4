/* Checks a sandbox's options, and keeps them in a snapshot's metadata. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/string_list.h"
#include "lib/audit/audit.h"
#include "lib/host/api.h"
#include "lib/host/cgroup.h"
#include "lib/sandbox/sandbox.h"

#define KNOWN_FLAGS (THAW_SANDBOX_COLD | THAW_SANDBOX_OWN_AGENT)
#define DISK_MIN MIB
#define CPU_PERCENT_MAX (100 * CPUS_MAX)
#define OWN_KERNEL_ARGS_ROOM 256

static const struct {
    const char *key;
    size_t offset;
    uint64_t bit;
} limit_fields[] = {
    {"max-output-bytes", offsetof(struct limits, max_output_bytes), THAW_LIMIT_MAX_OUTPUT},
    {"disk-bytes-per-second", offsetof(struct limits, disk_bytes_per_second), THAW_LIMIT_DISK_RATE},
    {"lifetime-ms", offsetof(struct limits, lifetime_ms), THAW_LIMIT_LIFETIME},
    {"idle-ms", offsetof(struct limits, idle_ms), THAW_LIMIT_IDLE},
    {"cpu-percent", offsetof(struct limits, cpu_percent), THAW_LIMIT_CPU_PERCENT},
    {SETTING_REQUIRED_JAIL, offsetof(struct limits, required_jail), THAW_LIMIT_REQUIRE_JAIL},
};

static int32_t check_machine(thaw_sandbox_options *options, thaw_error *error)
{
    if (options->cpus > CPUS_MAX)
        return fail_invalid(error, "a sandbox has 1 to %d vCPUs, and not %u", CPUS_MAX,
                    options->cpus);
    if (options->memory_bytes &&
        (options->memory_bytes < MEMORY_MIN || options->memory_bytes > MEMORY_MAX))
        return fail_invalid(error, "memory must be from 64 MiB to 64 GiB, and not %" PRIu64 " bytes",
                    options->memory_bytes);
    if (options->disk_bytes && (options->disk_bytes < DISK_MIN || options->disk_bytes > DISK_MAX))
        return fail_invalid(error, "the disk must be from 1 MiB to 1 TiB, and not %" PRIu64 " bytes",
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

int32_t sandbox_read_options(thaw_sandbox_options *own, const thaw_sandbox_options *given,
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
    if (own->network)
        TRY(thaw_network_check(own->network, error));
    return own->audit ? audit_check(own->audit, error) : THAW_OK;
}

struct limits limits_from(const thaw_sandbox_options *options, const char *const *settings)
{
    struct limits limits = {
        .max_output_bytes = options->max_output_bytes,
        .disk_bytes_per_second = options->disk_bytes_per_second,
        .lifetime_ms = options->lifetime_ms,
        .idle_ms = options->idle_ms,
        .cpu_percent = options->cpu_percent,
        .required_jail = options->required_jail,
    };
    for (size_t i = 0; i < COUNT_OF(limit_fields); i++) {
        uint64_t *limit = (uint64_t *)((char *)&limits + limit_fields[i].offset);
        const char *stored = strings_get(settings, limit_fields[i].key);
        if (*limit == 0 && stored && !(options->clear_limits & limit_fields[i].bit))
            *limit = strtoull(stored, NULL, DECIMAL);
    }
    return limits;
}

bool limits_save(const struct limits *limits, char ***settings)
{
    for (size_t i = 0; i < COUNT_OF(limit_fields); i++) {
        uint64_t limit = *(const uint64_t *)((const char *)limits + limit_fields[i].offset);
        char text[NUMBER_SIZE];
        snprintf(text, sizeof text, "%" PRIu64, limit);
        if (limit > 0 && !strings_set(settings, limit_fields[i].key, text))
            return false;
    }
    return true;
}

static bool choose(char **chosen, const char *given, const char *stored)
{
    const char *text = given ? given : stored;
    if (text) {
        free(*chosen);
        *chosen = strdup(text);
    }
    return !text || *chosen;
}

bool defaults_load(struct command_defaults *defaults, const char *const *metadata,
                   const thaw_sandbox_options *options)
{
    return strings_select(&defaults->env, metadata, KEY_ENV_PREFIX, "") &&
           strings_merge(&defaults->env, options->env) &&
           choose(&defaults->workdir, options->workdir, strings_get(metadata, KEY_WORKDIR)) &&
           choose(&defaults->user, options->user, strings_get(metadata, KEY_USER));
}

bool defaults_save(const struct command_defaults *defaults, char ***metadata)
{
    strings_drop(*metadata, KEY_ENV_PREFIX);
    return strings_select(metadata, CONST_STRINGS(defaults->env), "", KEY_ENV_PREFIX) &&
           strings_set(metadata, KEY_WORKDIR, defaults->workdir) &&
           strings_set(metadata, KEY_USER, defaults->user);
}

void defaults_free(struct command_defaults *defaults)
{
    strings_free(defaults->env);
    free(defaults->workdir);
    free(defaults->user);
}
