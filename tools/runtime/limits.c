/*
 * linux.resources. Memory and tasks are limited in the guest, where the container's processes are.
 * CPU time is limited on the host, where it is spent. The guest has no swap, huge pages or devices
 * of the host, so every limit on those holds.
 */
#include <inttypes.h>
#include <sched.h>

#include "base/string_list.h"
#include "tools/runtime/plan.h"

#define GUEST_MEMORY_DEFAULT (2 * GIB)
#define GUEST_MEMORY_MIN (256 * MIB)
#define LIMIT_GIB_MAX 56
/* For the guest's kernel and its own programs: this much, and a share of the limit. */
#define GUEST_RESERVE (64 * MIB)
#define GUEST_RESERVE_SHARE 8
#define GUEST_CPUS_MAX 32
#define DEFAULT_PERIOD_US 100000
#define SHARES_MIN 2
#define SHARES_MAX 262144
#define WEIGHT_MAX 10000

/* Each size has a template of its own, so there are few. Memory that is not used costs nothing. */
uint64_t limits_guest_memory(const struct limits *limits)
{
    uint64_t limit = limits->memory_bytes, size = GUEST_MEMORY_MIN;
    while (size < limit + limit / GUEST_RESERVE_SHARE + GUEST_RESERVE)
        size *= 2;
    return limit ? size : GUEST_MEMORY_DEFAULT;
}

static void set_on_host(struct limits *limits, const char *file, const char *value)
{
    allocated(strings_set(&limits->host_settings, file, value) ? limits : NULL);
}

/* 0 leaves it as it is, and less than that lifts it. */
static void set_in_guest(struct limits *limits, const char *file, int64_t limit)
{
    if (limit != 0)
        ADD_STEP(&limits->steps, STEP_LIMIT, file, limit < 0 ? "max" : DIGITS(limit));
}

/* Of a list such as "0-3,8". The host's cgroup checks its form. */
static uint64_t count_cpus(const char *list)
{
    uint64_t count = 0;
    for (char *end; *list; list = end + (*end != '\0')) {
        uint64_t first = strtoul(list, &end, DECIMAL);
        count += (*end == '-' ? strtoul(end + 1, &end, DECIMAL) - first : 0) + 1;
    }
    return count;
}

static void read_cpu(struct limits *limits, const json_t *cpu)
{
    uint64_t shares = unsigned_at(cpu, "shares"),
             period = unsigned_at(cpu, "period") ?: DEFAULT_PERIOD_US;
    int64_t quota = signed_at(cpu, "quota");
    const char *list = text_at(cpu, "cpus") ?: "", *nodes = text_at(cpu, "mems") ?: "";
    uint64_t count = count_cpus(list) ?: UINT64_MAX;
    if (shares) {
        shares = MIN(MAX(shares, SHARES_MIN), SHARES_MAX) - SHARES_MIN;
        set_on_host(limits, "cpu.weight",
                    DIGITS(1 + shares * (WEIGHT_MAX - 1) / (SHARES_MAX - SHARES_MIN)));
    }
    if (quota) {
        AUTO_FREE char *value = formatted("%s %" PRIu64, quota < 0 ? "max" : DIGITS(quota), period);
        set_on_host(limits, "cpu.max", value);
    }
    if (*list)
        set_on_host(limits, "cpuset.cpus", list);
    if (*nodes)
        set_on_host(limits, "cpuset.mems", nodes);
    if (quota > 0)
        count = MIN(count, ((uint64_t)quota - 1) / period + 1);
    if (count != UINT64_MAX)
        limits->cpus =
            (uint32_t)MIN(MIN(count, GUEST_CPUS_MAX), (uint64_t)sysconf(_SC_NPROCESSORS_ONLN));
}

static int32_t read_unified(struct limits *limits, const char *file, const char *value,
                            thaw_error *error)
{
    static const struct named of_guest[] = {
        {"memory.high", 0}, {"memory.oom.group", 0}, {"pids.max", 0}, {0}};
    static const struct named of_host[] = {
        {"memory.min", 0}, {"memory.low", 0}, {"cpu.weight", 0}, {0}};
    if (find_named(of_guest, file))
        ADD_STEP(&limits->steps, STEP_LIMIT, file, value);
    else if (find_named(of_host, file))
        set_on_host(limits, file, value);
    else if (!starts_with(file, "memory.swap.") && !starts_with(file, "hugetlb."))
        return refuse(error, "use the other settings of linux.resources",
                      "linux.resources.unified.%s", file);
    return THAW_OK;
}

int32_t limits_read(struct limits *limits, const json_t *config, thaw_error *error)
{
    const json_t *resources = value_at(config, "linux.resources");
    int64_t memory = signed_at(resources, "memory.limit");
    int64_t reservation = signed_at(resources, "memory.reservation");
    if (memory > (int64_t)(LIMIT_GIB_MAX * GIB))
        return fail(error, THAW_E_LIMIT, "linux.resources.memory.limit may be %d GiB at most",
                    LIMIT_GIB_MAX);
    limits->memory_bytes = (uint64_t)MAX(memory, 0);
    set_in_guest(limits, "memory.max", memory);
    set_in_guest(limits, "pids.max", signed_at(resources, "pids.limit"));
    if (reservation > 0)
        set_on_host(limits, "memory.low", DIGITS(reservation));
    read_cpu(limits, value_at(resources, "cpu"));
    const char *file;
    json_t *value;
    json_object_foreach (value_at(resources, "unified"), file, value)
        TRY(read_unified(limits, file, json_string_value(value) ?: "", error));
    return THAW_OK;
}
