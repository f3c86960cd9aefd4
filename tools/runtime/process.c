/* The OCI's process object, as steps. */
#include <linux/capability.h>
#include <sys/resource.h>

#include "tools/runtime/plan.h"

#define DEFAULT_UMASK 0022
/* Leaves room for those that the keeper adds. */
#define STEPS_MAX (CONTAINER_MESSAGE_MAX - MIB)
#define OOM_SCORE_MAX 1000

const struct named capabilities[] = {
    NAMED(CAP_CHOWN),
    NAMED(CAP_DAC_OVERRIDE),
    NAMED(CAP_DAC_READ_SEARCH),
    NAMED(CAP_FOWNER),
    NAMED(CAP_FSETID),
    NAMED(CAP_KILL),
    NAMED(CAP_SETGID),
    NAMED(CAP_SETUID),
    NAMED(CAP_SETPCAP),
    NAMED(CAP_LINUX_IMMUTABLE),
    NAMED(CAP_NET_BIND_SERVICE),
    NAMED(CAP_NET_BROADCAST),
    NAMED(CAP_NET_ADMIN),
    NAMED(CAP_NET_RAW),
    NAMED(CAP_IPC_LOCK),
    NAMED(CAP_IPC_OWNER),
    NAMED(CAP_SYS_MODULE),
    NAMED(CAP_SYS_RAWIO),
    NAMED(CAP_SYS_CHROOT),
    NAMED(CAP_SYS_PTRACE),
    NAMED(CAP_SYS_PACCT),
    NAMED(CAP_SYS_ADMIN),
    NAMED(CAP_SYS_BOOT),
    NAMED(CAP_SYS_NICE),
    NAMED(CAP_SYS_RESOURCE),
    NAMED(CAP_SYS_TIME),
    NAMED(CAP_SYS_TTY_CONFIG),
    NAMED(CAP_MKNOD),
    NAMED(CAP_LEASE),
    NAMED(CAP_AUDIT_WRITE),
    NAMED(CAP_AUDIT_CONTROL),
    NAMED(CAP_SETFCAP),
    NAMED(CAP_MAC_OVERRIDE),
    NAMED(CAP_MAC_ADMIN),
    NAMED(CAP_SYSLOG),
    NAMED(CAP_WAKE_ALARM),
    NAMED(CAP_BLOCK_SUSPEND),
    NAMED(CAP_AUDIT_READ),
    NAMED(CAP_PERFMON),
    NAMED(CAP_BPF),
    NAMED(CAP_CHECKPOINT_RESTORE),
    {0},
};

static const struct named resources[] = {
    NAMED(RLIMIT_AS),
    NAMED(RLIMIT_CORE),
    NAMED(RLIMIT_CPU),
    NAMED(RLIMIT_DATA),
    NAMED(RLIMIT_FSIZE),
    NAMED(RLIMIT_LOCKS),
    NAMED(RLIMIT_MEMLOCK),
    NAMED(RLIMIT_MSGQUEUE),
    NAMED(RLIMIT_NICE),
    NAMED(RLIMIT_NOFILE),
    NAMED(RLIMIT_NPROC),
    NAMED(RLIMIT_RSS),
    NAMED(RLIMIT_RTPRIO),
    NAMED(RLIMIT_RTTIME),
    NAMED(RLIMIT_SIGPENDING),
    NAMED(RLIMIT_STACK),
    {0},
};

/* An engine's default profile guards the host's kernel, which the container cannot reach. */
static int32_t check_apparmor(const struct runtime *runtime, const char *profile, thaw_error *error)
{
    static const char *const defaults[] = {"docker-default", "containers-default-",
                                           "cri-containerd.apparmor.d"};
    if (!profile || !*profile || strcmp(profile, "unconfined") == 0)
        return THAW_OK;
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        if (starts_with(profile, defaults[i])) {
            log_warning(runtime, "the VM takes the place of the AppArmor profile %s", profile);
            return THAW_OK;
        }
    }
    return refuse(error, "the guest has no AppArmor", "process.apparmorProfile %s", profile);
}

static int32_t plan_rlimits(struct buffer *steps, const json_t *process, thaw_error *error)
{
    FOR_EACH_AT (limit, process, "rlimits") {
        const struct named *resource = find_named(resources, text_at(limit, "type"));
        if (!resource)
            return fail_invalid(error, "process.rlimits: the type '%s' is unknown",
                                text_at(limit, "type"));
        ADD_STEP(steps, STEP_RLIMIT, resource->name, DIGITS(resource->value),
                 DIGITS(unsigned_at(limit, "soft")), DIGITS(unsigned_at(limit, "hard")));
    }
    return THAW_OK;
}

static bool is_secret(const struct network_choices *network, const char *variable)
{
    for (size_t i = 0; i < network->secret_count; i++) {
        const char *name = network->secrets[i].name;
        if (starts_with(variable, name) && variable[strlen(name)] == '=')
            return true;
    }
    return false;
}

/* Engines give an `exec` the container's variables again, with the values of its secrets. */
static int32_t plan_variables(struct buffer *steps, const json_t *config, const json_t *process,
                              thaw_error *error)
{
    static const char *const trust[] = {
        "SSL_CERT_FILE=" CONTAINER_CA_BUNDLE, "REQUESTS_CA_BUNDLE=" CONTAINER_CA_BUNDLE,
        "CURL_CA_BUNDLE=" CONTAINER_CA_BUNDLE, "NODE_EXTRA_CA_CERTS=" CONTAINER_CA_BUNDLE};
    struct network_choices network = {0};
    TRY(network_read(&network, config, error));
    for (size_t i = 0; i < COUNT_OF(trust) && network.secret_count > 0; i++)
        ADD_STEP(steps, STEP_VARIABLE, trust[i]);
    for (size_t i = 0; i < network.secret_count; i++)
        ADD_STEP(steps, STEP_INHERIT, network.secrets[i].name);
    FOR_EACH_AT (variable, process, "env") {
        if (!is_secret(&network, json_string_value(variable)))
            ADD_STEP(steps, STEP_VARIABLE, json_string_value(variable));
    }
    return THAW_OK;
}

static int32_t plan_user(struct buffer *steps, const json_t *process, thaw_error *error)
{
    static const char *const sets[] = {"bounding", "effective", "permitted", "inheritable",
                                       "ambient"};
    FOR_EACH_AT (group, process, "user.additionalGids")
        ADD_STEP(steps, STEP_GROUP, DIGITS(unsigned_at(group, "")));
    ADD_STEP(steps, STEP_USER, DIGITS(unsigned_at(process, "user.uid")),
             DIGITS(unsigned_at(process, "user.gid")));
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        uint64_t bits = 0;
        FOR_EACH_AT (name, value_at(process, "capabilities"), sets[i]) {
            const struct named *known = find_named(capabilities, json_string_value(name));
            if (!known)
                return fail_invalid(error, "process.capabilities: '%s' is unknown",
                                    json_string_value(name));
            bits |= 1ULL << known->value;
        }
        ADD_STEP(steps, DIGITS(bits));
    }
    return THAW_OK;
}

int32_t process_plan(struct buffer *steps, const struct runtime *runtime, const json_t *config,
                     const json_t *process, thaw_error *error)
{
    int64_t oom_score = signed_at(process, "oomScoreAdj");
    if (json_array_size(value_at(process, "args")) == 0)
        return fail_invalid(error, "process.args must name a program");
    if (oom_score < -OOM_SCORE_MAX || oom_score > OOM_SCORE_MAX)
        return fail_invalid(error, "process.oomScoreAdj must be from -%d to %d", OOM_SCORE_MAX,
                            OOM_SCORE_MAX);
    TRY(check_apparmor(runtime, text_at(process, "apparmorProfile"), error));
    if (oom_score != 0) {
        AUTO_FREE char *text = formatted("%d", (int)oom_score);
        ADD_STEP(steps, STEP_OOM_SCORE, text);
    }
    FOR_EACH_AT (word, process, "args")
        ADD_STEP(steps, STEP_ARGUMENT, json_string_value(word));
    TRY(plan_variables(steps, config, process, error));
    TRY(seccomp_plan(steps, runtime, value_at(config, "linux.seccomp"), error));
    TRY(plan_rlimits(steps, process, error));
    ADD_STEP(steps, STEP_UMASK,
             DIGITS(value_at(process, "user.umask") ? unsigned_at(process, "user.umask")
                                                    : DEFAULT_UMASK));
    ADD_STEP(steps, STEP_ENTER, text_at(process, "cwd"));
    if (is_true_at(process, "noNewPrivileges"))
        ADD_STEP(steps, STEP_NO_NEW_PRIVILEGES);
    TRY(plan_user(steps, process, error));
    if (steps->length > STEPS_MAX)
        return fail(error, THAW_E_LIMIT, "process.args and process.env are too long");
    return THAW_OK;
}
