#include "tools/runtime/plan.h"

#include "tools/runtime/cgroup.h"

static int32_t plan_sysctls(struct buffer *steps, const json_t *config, thaw_error *error)
{
    const char *key;
    json_t *value;
    json_object_foreach (value_at(config, "linux.sysctl"), key, value) {
        AUTO_FREE char *path = allocated(strdup(key));
        /* With slashes between its parts, a name may hold dots. */
        for (char *dot = path; !strchr(key, '/') && (dot = strchr(dot, '.'));)
            *dot = '/';
        if (!*path || *path == '/' || strstr(path, ".."))
            return fail_invalid(error, "linux.sysctl: '%s' is no name of a sysctl", key);
        ADD_STEP(steps, STEP_SYSCTL, path, json_string_value(value) ?: "");
    }
    return THAW_OK;
}

/* A pod's are given to the container that holds its namespaces, which has no guest. */
static int32_t plan_sysctls_of_pod(struct plan *plan, thaw_error *error)
{
    struct container pod;
    const char *id = annotation(plan->config, POD_ID_ANNOTATION);
    if (!id || container_open(&pod, plan->runtime, id, ALIVE, NULL) != THAW_OK)
        return THAW_OK;
    close_fd(&pod.folder);
    return plan_sysctls(&plan->steps, pod.config, error);
}

int32_t plan_make(struct plan *plan, const struct runtime *runtime, const json_t *config,
                  thaw_error *error)
{
    *plan = (struct plan){.runtime = runtime, .config = config};
    TRY(namespaces_check(plan, error));
    TRY(cgroup_find(runtime, config, plan->cgroup, error));
    TRY(limits_read(&plan->limits, config, error));
    if (is_pod_sandbox(config))
        return plan_sysctls(&plan->steps, config, error);
    TRY(network_read(&plan->network, config, error));
    TRY(plan_sysctls_of_pod(plan, error));
    TRY(plan_sysctls(&plan->steps, config, error));
    buffer_add(&plan->steps, plan->limits.steps.data, plan->limits.steps.length);
    if (namespaces_join_pids(config))
        ADD_STEP(&plan->steps, STEP_POD_INIT);
    ADD_STEP(&plan->steps, STEP_CREATE);
    TRY(mounts_plan(plan, error));
    return process_plan(&plan->steps, runtime, config, value_at(config, "process"), error);
}
