#include "guest-init/container/steps.h"

#define ARGUMENTS_MAX 7

static const struct known_step {
    const char *name;
    size_t argument_count;
    step *take;
} known_steps[] = {
    {STEP_SECCOMP, 1, add_seccomp_instruction},
    {STEP_LIMIT, 2, set_limit},
    {STEP_SYSCTL, 2, set_sysctl},
    {STEP_HOST_NAME, 1, set_host_name},
    {STEP_DOMAIN_NAME, 1, set_domain_name},
    {STEP_ROUTE, 1, route_to_host},
    {STEP_POD_INIT, 0, want_pod_init},
    {STEP_CREATE, 0, create_container},
    {STEP_JOIN, 0, join_container},
    {STEP_MOUNT, 5, mount_new},
    {STEP_COPY_UP, 5, mount_with_copy},
    {STEP_BIND, 3, mount_bind},
    {STEP_LINK, 2, make_link},
    {STEP_CONSOLE, 1, bind_console},
    {STEP_DIRECTORY, 1, make_directory},
    {STEP_TRUST, 0, make_ca_bundle},
    {STEP_MASK, 1, mask_path},
    {STEP_READ_ONLY, 1, make_read_only},
    {STEP_PIVOT, 0, pivot_to_root},
    {STEP_OOM_SCORE, 1, set_oom_score},
    {STEP_RLIMIT, 4, set_rlimit},
    {STEP_UMASK, 1, set_umask},
    {STEP_ENTER, 1, enter_directory},
    {STEP_ARGUMENT, 1, add_argument},
    {STEP_VARIABLE, 1, add_variable},
    {STEP_INHERIT, 1, inherit_variable},
    {STEP_GROUP, 1, add_group},
    {STEP_NO_NEW_PRIVILEGES, 0, forbid_new_privileges},
    {STEP_USER, 7, become_user},
    {STEP_START, 0, start_process},
    {STEP_SIGNAL, 1, signal_process},
    {STEP_SIGNAL_ALL, 1, signal_all},
};

static const struct known_step *find_step(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(known_steps); i++) {
        if (strcmp(known_steps[i].name, name) == 0)
            return &known_steps[i];
    }
    return NULL;
}

bool steps_take(const struct buffer *message)
{
    const char *word = (const char *)message->data, *end = word + message->length;
    while (word < end) {
        const char *name = word, *arguments[ARGUMENTS_MAX];
        const struct known_step *known = find_step(name);
        word += strlen(word) + 1;
        size_t count = 0;
        for (; known && count < known->argument_count && word < end; word += strlen(word) + 1)
            arguments[count++] = word;
        errno = 0;
        if (!known || count < known->argument_count)
            return step_failed("thaw-container does not understand the step '%s'", name);
        if (!known->take(arguments))
            return false;
    }
    return true;
}
