#include "tools/runtime/keeper.h"

#include <sys/signalfd.h>
#include <time.h>

#include "tools/runtime/cgroup.h"
#include "tools/runtime/request.h"

#define LAST_WORDS_SECONDS 2

/* A rootless engine may have no cgroup to give. That matters only to a limit on the host. */
static int32_t take_cgroup(const struct keeper *keeper, thaw_error *error)
{
    const struct plan *plan = &keeper->plan;
    int32_t status = cgroup_enter(&keeper->container, plan->cgroup, error);
    if (plan->limits.host_settings)
        return error_prefix(error, status, "linux.resources needs a cgroup on the host")
                   ?: cgroup_set(plan->cgroup, plan->limits.host_settings, error);
    if (status != THAW_OK && *plan->cgroup)
        log_warning(plan->runtime, "the container stays in its caller's cgroup: %s",
                    error->message);
    return THAW_OK;
}

static int32_t settle_in(struct keeper *keeper, struct buffer *steps, thaw_error *error)
{
    const json_t *config = keeper->container.config;
    TRY(container_lock(&keeper->container, error));
    TRY(take_cgroup(keeper, error));
    if (value_at(config, "process.oomScoreAdj")) {
        /* A rootless caller cannot lower it. The guest applies it in any case. */
        AUTO_FREE char *score = formatted("%d", (int)signed_at(config, "process.oomScoreAdj"));
        write_setting("/proc/self", "oom_score_adj", score);
    }
    raise_descriptor_limit();
    return namespaces_enter(config, steps, error);
}

static int32_t make_container(struct keeper *keeper, struct buffer *steps, thaw_error *error)
{
    path_t tree;
    struct plan *plan = &keeper->plan;
    TRY(network_finish(plan, steps, error));
    TRY(tree_build(plan, path_format(tree, "%s/tree", keeper->container.path), error));
    TRY(machine_start(keeper, tree, error));
    keeper->first = (struct task){.sandbox = keeper->sandbox,
                                  .streams = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO},
                                  .has_terminal = keeper->console_socket != NULL};
    buffer_add(steps, plan->steps.data, plan->steps.length);
    TRY(task_make(&keeper->first, steps, error));
    return ports_follow(keeper, error);
}

static int32_t finish_creating(struct keeper *keeper, struct buffer *steps, thaw_error *error)
{
    if (!is_pod_sandbox(keeper->container.config))
        TRY(make_container(keeper, steps, error));
    if (keeper->console_socket)
        TRY(terminal_make(value_at(keeper->container.config, "process"), keeper->console_socket,
                          error));
    /* The engine may want to unmount the bundle. */
    if (chdir("/") < 0)
        return fail_errno(error, "cannot leave the bundle");
    TRY(serve_start(keeper, error));
    return container_set_status(&keeper->container, CREATED, error);
}

static int32_t create(struct keeper *keeper, int link, thaw_error *error)
{
    AUTO_BUFFER struct buffer steps = {0};
    TRY(outcome_send(link, settle_in(keeper, &steps, error), error));
    TRY(outcome_receive(link, DEADLINE_NEVER, error));
    TRY(outcome_send(link, finish_creating(keeper, &steps, error), error));
    return outcome_receive(link, DEADLINE_NEVER, error);
}

/* As the program `pause` would, which it stands in for. */
static noreturn void hold_namespaces(int signals)
{
    struct signalfd_siginfo info;
    while (read(signals, &info, sizeof info) == sizeof info && info.ssi_signo != SIGTERM &&
           info.ssi_signo != SIGINT)
        continue;
    _exit(EXIT_SUCCESS);
}

noreturn void keeper_run(struct keeper *keeper, int link)
{
    thaw_error error;
    int32_t status = STATUS_KILLED;
    int signals = take_signals();
    if (create(keeper, link, &error) != THAW_OK)
        _exit(STATUS_FAILED);
    close(link);
    if (!keeper->sandbox)
        hold_namespaces(signals);
    if (task_relay(&keeper->first, signals, &status, &error) != THAW_OK)
        log_error(keeper->plan.runtime, &error);
    /* `start` may not have its answer yet, nor an `exec` the last output of its process. */
    pthread_rwlock_timedwrlock(&keeper->calls,
                               &(struct timespec){.tv_sec = time(NULL) + LAST_WORDS_SECONDS});
    if (keeper->plan.network.audit.path)
        thaw_audit_flush(keeper->sandbox, LAST_WORDS_SECONDS * MS_PER_SECOND, NULL);
    bool was_out_of_memory = status == STATUS_KILLED && task_ran_out_of_memory(&keeper->first);
    thaw_sandbox_kill(keeper->sandbox);
    if (was_out_of_memory)
        cgroup_exhaust_memory(&keeper->container, keeper->plan.cgroup);
    _exit(status);
}
