#include "tools/runtime/cgroup.h"
#include "tools/runtime/plan.h"
#include "tools/runtime/request.h"

#define OWN(member) struct update_options, member
#define FIXED_SIZE "a guest keeps the size that it was created with"

struct update_options {
    const char *resources_file;
};

static const struct flag options[] = {
    {"-r, --resources", "FILE", "the new linux.resources; - is stdin",
     AS_TEXT(OWN(resources_file))},
    {0},
};

static int32_t check_fits(const struct container *container, const struct limits *wanted,
                          thaw_error *error)
{
    struct limits first = {0};
    TRY(limits_read(&first, container->config, error));
    if (wanted->memory_bytes && limits_guest_memory(wanted) > limits_guest_memory(&first))
        return refuse(error, FIXED_SIZE, "raising linux.resources.memory.limit so far");
    if (wanted->cpus > MAX(first.cpus, 1U))
        return refuse(error, FIXED_SIZE, "raising linux.resources.cpu to %u CPUs", wanted->cpus);
    if (wanted->steps.length > 0 && container->status == PAUSED)
        return refuse(error, "resume it first",
                      "changing the memory or pids of a paused container");
    return THAW_OK;
}

static int32_t run(struct invocation *cli, thaw_error *error)
{
    const char *file = ((struct update_options *)cli->own)->resources_file;
    struct container container;
    struct limits limits = {0};
    json_t *given;
    path_t cgroup;
    if (!file)
        return fail_invalid(error, "update needs --resources FILE");
    TRY(config_load(file, "linux.resources", &given, error));
    TRY(limits_read(&limits, given, error));
    TRY(container_open(&container, runtime_of(cli), cli->operands.words[0], ALIVE, error));
    TRY(check_fits(&container, &limits, error));
    container_read_path(&container, CGROUP_FILE, cgroup);
    TRY(cgroup_set(cgroup, limits.host_settings, error));
    if (limits.steps.length == 0 || is_pod_sandbox(container.config))
        return THAW_OK;
    return request_send(&container, (struct request){.type = REQUEST_LIMIT}, &limits.steps,
                        DEADLINE_NEVER, NULL, error);
}

const struct command update_verb = {
    .name = "update",
    .usage = "--resources FILE ID",
    .summary = "change a container's limits",
    .options = {options},
    OWN_STATE(struct update_options, 0),
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
