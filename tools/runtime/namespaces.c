/*
 * The guest stands in for most namespaces. The keeper has those on the host that an engine fills,
 * reads or joins: the network's above all, in which the gateway then runs.
 */
#include <fcntl.h>
#include <sched.h>
#include <sys/utsname.h>

#include "tools/runtime/plan.h"

#define KEPT_ON_HOST (CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC)
#define OWN_KERNEL "the container has a kernel of its own"
#define NO_DOMAIN "(none)"

static const struct named types[] = {
    {"network", CLONE_NEWNET}, {"uts", CLONE_NEWUTS},   {"ipc", CLONE_NEWIPC},
    {"pid", CLONE_NEWPID},     {"mount", CLONE_NEWNS},  {"cgroup", CLONE_NEWCGROUP},
    {"user", CLONE_NEWUSER},   {"time", CLONE_NEWTIME}, {0},
};

static int32_t check_joining(const struct plan *plan, const struct named *type, thaw_error *error)
{
    if (type->value & (CLONE_NEWNET | CLONE_NEWUTS))
        return THAW_OK;
    /* Every pod shares these, mostly to no purpose. */
    if (!is_in_pod(plan->config) || !(type->value & (CLONE_NEWIPC | CLONE_NEWPID)))
        return refuse(error, OWN_KERNEL, "linux.namespaces: joining another's %s namespace",
                      type->name);
    log_warning(plan->runtime, "the pod's %s namespace is not shared: " OWN_KERNEL, type->name);
    return THAW_OK;
}

int32_t namespaces_check(const struct plan *plan, thaw_error *error)
{
    uint64_t listed = 0;
    FOR_EACH_AT (entry, plan->config, "linux.namespaces") {
        const struct named *type = find_named(types, text_at(entry, "type"));
        if (!type || (listed & type->value))
            return fail_invalid(error, "linux.namespaces: the type '%s' is %s",
                                text_at(entry, "type"), type ? "listed twice" : "unknown");
        if (type->value == CLONE_NEWUSER)
            return refuse(error, "a container in a guest has none",
                          "linux.namespaces: a user namespace");
        if (*(text_at(entry, "path") ?: ""))
            TRY(check_joining(plan, type, error));
        listed |= type->value;
    }
    for (const struct named *type = types; type->name; type++) {
        if (type->value & ~listed & (CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS))
            return refuse(error, OWN_KERNEL, "linux.namespaces: sharing the host's %s namespace",
                          type->name);
    }
    bool has_name =
        *(text_at(plan->config, "hostname") ?: "") || *(text_at(plan->config, "domainname") ?: "");
    if (has_name && !(listed & CLONE_NEWUTS))
        return fail_invalid(error, "hostname and domainname need a uts namespace");
    return THAW_OK;
}

bool namespaces_join_pids(const json_t *config)
{
    FOR_EACH_AT (entry, config, "linux.namespaces") {
        if (strcmp(text_at(entry, "type"), "pid") == 0)
            return *(text_at(entry, "path") ?: "");
    }
    return false;
}

static int32_t enter(const struct named *type, const char *path, thaw_error *error)
{
    if (!*path)
        return unshare((int)type->value) == 0
                   ? THAW_OK
                   : fail_errno(error, "cannot make a %s namespace", type->name);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || setns(fd, (int)type->value) < 0)
        return fail_errno(error, "cannot join the %s namespace %s", type->name, path);
    return THAW_OK;
}

int32_t namespaces_enter(const json_t *config, struct buffer *steps, thaw_error *error)
{
    FOR_EACH_AT (entry, config, "linux.namespaces") {
        const struct named *type = find_named(types, text_at(entry, "type"));
        if (type->value & KEPT_ON_HOST)
            TRY(enter(type, text_at(entry, "path") ?: "", error));
    }
    struct utsname names;
    const char *host = text_at(config, "hostname") ?: "",
               *domain = text_at(config, "domainname") ?: "";
    if ((*host && sethostname(host, strlen(host)) < 0) ||
        (*domain && setdomainname(domain, strlen(domain)) < 0) || uname(&names) < 0)
        return fail_errno(error, "cannot set hostname and domainname");
    ADD_STEP(steps, STEP_HOST_NAME, names.nodename);
    if (strcmp(names.domainname, NO_DOMAIN) != 0)
        ADD_STEP(steps, STEP_DOMAIN_NAME, names.domainname);
    return THAW_OK;
}
