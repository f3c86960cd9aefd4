/* What a caller can ask of a sandbox, or note on it. */
#include <string.h>
#include <time.h>

#include "base/string_list.h"
#include "lib/host/api.h"
#include "lib/sandbox/sandbox.h"

#define LABEL_MAX (64 * KIB)
#define REPORT_TIMEOUT_MS 10000

int32_t thaw_sandbox_check(thaw_sandbox *sandbox, thaw_error *error)
{
    if (joined_of(sandbox))
        return joined_check(joined_of(sandbox), error);
    return monitor_check(&sandbox->monitor, error);
}

int32_t thaw_sandbox_console(thaw_sandbox *sandbox, char **text, uint64_t *length,
                             thaw_error *error)
{
    if (joined_of(sandbox))
        return joined_console(joined_of(sandbox), text, length, error);
    *text = malloc(CONSOLE_SIZE + 1);
    if (!*text)
        return fail_no_memory(error);
    size_t found = monitor_console(&sandbox->monitor, *text);
    if (length)
        *length = found;
    return THAW_OK;
}

int32_t thaw_sandbox_set_label(thaw_sandbox *sandbox, const char *key, const char *value,
                               thaw_error *error)
{
    TRY(sandbox_check_owner(sandbox, error));
    TRY(store_check_name(key, error));
    if (value && strlen(value) > LABEL_MAX)
        return fail(error, THAW_E_LIMIT, "a label holds %llu KiB at most", LABEL_MAX / KIB);
    if (joined_of(sandbox))
        return joined_set_label(joined_of(sandbox), key, value, error);
    pthread_mutex_lock(&sandbox->lists);
    bool is_set = strings_set(&sandbox->settings.labels, key, value);
    pthread_mutex_unlock(&sandbox->lists);
    return is_set ? THAW_OK : fail_no_memory(error);
}

static uint64_t cpu_ns_of(pid_t pid)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return 0;
    return (uint64_t)(used.tv_sec * NS_PER_SECOND + used.tv_nsec);
}

static uint64_t private_memory_of(pid_t pid)
{
    path_t path;
    double kib = read_number(path_format(path, "/proc/%d/status", pid), "RssAnon");
    return (uint64_t)MAX(kib, 0) * KIB;
}

int32_t thaw_sandbox_usage(thaw_sandbox *sandbox, thaw_usage *usage, thaw_error *error)
{
    if (joined_of(sandbox))
        return joined_usage(joined_of(sandbox), usage, error);
    struct monitor *monitor = &sandbox->monitor;
    TRY(sandbox_check_owner(sandbox, error));
    /* A sandbox that has ended still has the figures that it last reported. */
    if (monitor_check(monitor, NULL) == THAW_OK)
        monitor_call(monitor, REQUEST_REPORT, deadline_after_ms(REPORT_TIMEOUT_MS), NULL);
    struct monitor_facts facts = monitor_facts(monitor);
    thaw_usage found = {
        .size = sizeof found,
        .cpus = sandbox->shape.cpus,
        .memory_bytes = sandbox->shape.memory_bytes,
        .disk_bytes = sandbox->shape.disk_bytes,
        .monitor_pid = monitor->helper.pid,
        .jail = facts.jail & THAW_JAIL_ALL,
        .restored = sandbox->origin != NULL,
        .paused = sandbox->is_paused,
        .cpu_ns = cpu_ns_of(monitor->helper.pid),
        .private_memory_bytes = private_memory_of(monitor->helper.pid),
        .disk_read_bytes = facts.disk_read_bytes,
        .disk_written_bytes = facts.disk_written_bytes,
        .changed_disk_bytes = facts.changed_disk_bytes,
        .last_save_bytes = sandbox->last_save_bytes,
        .last_pause_ns = sandbox->last_pause_ns,
        .spawn_ns = (uint64_t)facts.started_ns - (uint64_t)monitor->spawned_ns,
        .jail_ns = (uint64_t)facts.jailed_ns - (uint64_t)facts.started_ns,
        .kvm_setup_ns = (uint64_t)facts.created_ns - (uint64_t)facts.jailed_ns,
        .load_state_ns = (uint64_t)sandbox->running_ns - (uint64_t)facts.created_ns,
    };
    return API_WRITE(usage, &found, error);
}
