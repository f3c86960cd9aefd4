/* Every setting of config.json that the runtime knows. As the OCI has it, others are passed over.
 */
#include "tools/common/json_text.h"
#include "tools/runtime/config.h"

enum kind {
    TEXT,
    ABSOLUTE_PATH,
    VARIABLE,
    BOOLEAN,
    ID,
    UNSIGNED,
    SIGNED,
    REFUSED,
};

#define NO_HOST_KERNEL "the container does not run on the host's kernel"
#define NO_USER_NAMESPACE "a container in a guest has no user namespace"
#define NO_SELINUX "the guest has no SELinux; turn the container's labels off"
#define NO_HOOK_INSIDE "a hook cannot run within the container's namespaces"
#define NOT_LINUX "only Linux containers run"
#define NOT_APPLIED "the guest would not apply it"
#define REQUIRED .is_required = true

/* In a path, "[]" is each item of an array, and "*" each value of an object. */
static const struct setting {
    const char *path;
    enum kind kind;
    const char *why_refused;
    bool is_required; /* if what holds it is there */
} settings[] = {
    {"ociVersion", TEXT, REQUIRED},
    {"root.path", TEXT, REQUIRED},
    {"root.readonly", .kind = BOOLEAN},
    {"hostname", .kind = TEXT},
    {"domainname", .kind = TEXT},
    {"annotations.*", .kind = TEXT},
    {"mounts.[].destination", TEXT, REQUIRED},
    {"mounts.[].source", .kind = TEXT},
    {"mounts.[].type", .kind = TEXT},
    {"mounts.[].options.[]", .kind = TEXT},
    {"mounts.[].uidMappings", REFUSED, .why_refused = NO_USER_NAMESPACE},
    {"mounts.[].gidMappings", REFUSED, .why_refused = NO_USER_NAMESPACE},
    {"hooks.createContainer", REFUSED, .why_refused = NO_HOOK_INSIDE},
    {"hooks.startContainer", REFUSED, .why_refused = NO_HOOK_INSIDE},
    {"hooks.*.[].path", ABSOLUTE_PATH, REQUIRED},
    {"hooks.*.[].args.[]", .kind = TEXT},
    {"hooks.*.[].env.[]", .kind = VARIABLE},
    {"hooks.*.[].timeout", .kind = ID},
    {"process.terminal", .kind = BOOLEAN},
    {"process.consoleSize.height", .kind = ID},
    {"process.consoleSize.width", .kind = ID},
    {"process.cwd", ABSOLUTE_PATH, REQUIRED},
    {"process.args.[]", .kind = TEXT},
    {"process.env.[]", .kind = VARIABLE},
    {"process.user.uid", .kind = ID},
    {"process.user.gid", .kind = ID},
    {"process.user.umask", .kind = ID},
    {"process.user.additionalGids.[]", .kind = ID},
    {"process.capabilities.*.[]", .kind = TEXT},
    {"process.rlimits.[].type", TEXT, REQUIRED},
    {"process.rlimits.[].soft", .kind = UNSIGNED},
    {"process.rlimits.[].hard", .kind = UNSIGNED},
    {"process.noNewPrivileges", .kind = BOOLEAN},
    {"process.oomScoreAdj", .kind = SIGNED},
    {"process.apparmorProfile", .kind = TEXT},
    {"process.selinuxLabel", REFUSED, .why_refused = NO_SELINUX},
    {"process.scheduler", REFUSED, .why_refused = NOT_APPLIED},
    {"process.ioPriority", REFUSED, .why_refused = NOT_APPLIED},
    {"process.execCPUAffinity", REFUSED, .why_refused = NOT_APPLIED},
    {"linux.namespaces.[].type", TEXT, REQUIRED},
    {"linux.namespaces.[].path", .kind = TEXT},
    {"linux.devices.[].path", ABSOLUTE_PATH, REQUIRED},
    {"linux.devices.[].major", .kind = SIGNED},
    {"linux.devices.[].minor", .kind = SIGNED},
    {"linux.devices.[].type", TEXT, REQUIRED},
    {"linux.sysctl.*", .kind = TEXT},
    {"linux.cgroupsPath", .kind = TEXT},
    {"linux.rootfsPropagation", .kind = TEXT},
    {"linux.maskedPaths.[]", .kind = ABSOLUTE_PATH},
    {"linux.readonlyPaths.[]", .kind = ABSOLUTE_PATH},
    {"linux.seccomp.defaultAction", TEXT, REQUIRED},
    {"linux.seccomp.defaultErrnoRet", .kind = ID},
    {"linux.seccomp.flags.[]", .kind = TEXT},
    {"linux.seccomp.listenerPath", REFUSED, .why_refused = NO_HOST_KERNEL},
    {"linux.seccomp.syscalls.[].names.[]", .kind = TEXT},
    {"linux.seccomp.syscalls.[].action", TEXT, REQUIRED},
    {"linux.seccomp.syscalls.[].errnoRet", .kind = ID},
    {"linux.seccomp.syscalls.[].args.[].index", .kind = ID},
    {"linux.seccomp.syscalls.[].args.[].value", .kind = UNSIGNED},
    {"linux.seccomp.syscalls.[].args.[].valueTwo", .kind = UNSIGNED},
    {"linux.seccomp.syscalls.[].args.[].op", TEXT, REQUIRED},
    {"linux.resources.memory.limit", .kind = SIGNED},
    {"linux.resources.memory.reservation", .kind = SIGNED},
    {"linux.resources.memory.disableOOMKiller", REFUSED, .why_refused = NOT_APPLIED},
    {"linux.resources.memory.kernel", REFUSED, .why_refused = NOT_APPLIED},
    {"linux.resources.memory.kernelTCP", REFUSED, .why_refused = NOT_APPLIED},
    {"linux.resources.cpu.shares", .kind = UNSIGNED},
    {"linux.resources.cpu.quota", .kind = SIGNED},
    {"linux.resources.cpu.period", .kind = UNSIGNED},
    {"linux.resources.cpu.cpus", .kind = TEXT},
    {"linux.resources.cpu.mems", .kind = TEXT},
    {"linux.resources.cpu.burst", REFUSED, .why_refused = NOT_APPLIED},
    {"linux.resources.cpu.idle", REFUSED, .why_refused = NOT_APPLIED},
    {"linux.resources.cpu.realtimeRuntime", REFUSED, .why_refused = NOT_APPLIED},
    {"linux.resources.cpu.realtimePeriod", REFUSED, .why_refused = NOT_APPLIED},
    {"linux.resources.pids.limit", .kind = SIGNED},
    {"linux.resources.unified.*", .kind = TEXT},
    {"linux.resources.blockIO", REFUSED, .why_refused = "the container has no block device"},
    {"linux.resources.network", REFUSED, .why_refused = NO_HOST_KERNEL},
    {"linux.resources.rdma", REFUSED, .why_refused = NO_HOST_KERNEL},
    {"linux.uidMappings", REFUSED, .why_refused = NO_USER_NAMESPACE},
    {"linux.gidMappings", REFUSED, .why_refused = NO_USER_NAMESPACE},
    {"linux.mountLabel", REFUSED, .why_refused = NO_SELINUX},
    {"linux.intelRdt", REFUSED, .why_refused = NO_HOST_KERNEL},
    {"linux.netDevices", REFUSED, .why_refused = NO_HOST_KERNEL},
    {"linux.memoryPolicy", REFUSED, .why_refused = NO_HOST_KERNEL},
    {"linux.timeOffsets", REFUSED, .why_refused = NOT_APPLIED},
    {"linux.personality", REFUSED, .why_refused = NOT_APPLIED},
    {"vm", REFUSED, .why_refused = "the runtime brings its own kernel and monitor"},
    {"windows", REFUSED, .why_refused = NOT_LINUX},
    {"solaris", REFUSED, .why_refused = NOT_LINUX},
    {"freebsd", REFUSED, .why_refused = NOT_LINUX},
    {"zos", REFUSED, .why_refused = NOT_LINUX},
};

/* Engines write out settings that ask for nothing, such as {"weight": 0}. */
static bool asks_for_nothing(const json_t *value)
{
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)value, key, member) {
        if (!asks_for_nothing(member))
            return false;
    }
    return !json_is_true(value) && json_number_value(value) == 0 &&
           json_string_length(value) == 0 && json_array_size(value) == 0;
}

static bool is_unsigned(const json_t *value)
{
    if (!is_big_number(value))
        return json_is_integer(value) && json_integer_value(value) >= 0;
    char *end;
    errno = 0;
    return *big_number_digits(value) != '-' && strtoull(big_number_digits(value), &end, DECIMAL) &&
           !*end && errno == 0;
}

/* What it should have been, or NULL if it is. */
static const char *misfit(const json_t *value, enum kind kind)
{
    const char *text = json_string_value(value);
    bool is_text = text && strlen(text) == json_string_length(value);
    switch (kind) {
    case TEXT:
        return is_text ? NULL : "a string with no NUL";
    case ABSOLUTE_PATH:
        return is_text && text[0] == '/' ? NULL : "an absolute path";
    case VARIABLE:
        return is_text && text[0] != '=' && strchr(text, '=') ? NULL : "NAME=value";
    case BOOLEAN:
        return json_is_boolean(value) ? NULL : "true or false";
    case ID:
        return is_unsigned(value) && unsigned_at(value, "") < UINT32_MAX
                   ? NULL
                   : "a whole number from 0 to 4294967294";
    case UNSIGNED:
        return is_unsigned(value) ? NULL : "a whole number from 0 to 2^64 - 1";
    default:
        return json_is_integer(value) ? NULL : "a whole number of 64 bits";
    }
}

static int32_t check(const struct setting *setting, const json_t *value, const char *rest,
                     const char *place, thaw_error *error);

static int32_t check_items(const struct setting *setting, const json_t *array, const char *rest,
                           const char *place, thaw_error *error)
{
    if (!json_is_array(array))
        return fail_invalid(error, "%s must be an array", place);
    for (size_t i = 0; i < json_array_size(array); i++) {
        AUTO_FREE char *inner = formatted("%s[%zu]", place, i);
        TRY(check(setting, json_array_get(array, i), rest, inner, error));
    }
    return THAW_OK;
}

static int32_t check_member(const struct setting *setting, const json_t *object, const char *key,
                            const char *rest, const char *place, thaw_error *error)
{
    const json_t *value = json_object_get(object, key);
    bool is_missing = !value || json_is_null(value);
    if (is_missing && (*rest || !setting->is_required))
        return THAW_OK;
    AUTO_FREE char *inner = formatted("%s%s%.100s", place, *place ? "." : "", key);
    return is_missing ? fail_invalid(error, "%s is missing", inner)
                      : check(setting, value, rest, inner, error);
}

/* `value` is at `place`, and `rest` is what remains of the setting's path. */
static int32_t check(const struct setting *setting, const json_t *value, const char *rest,
                     const char *place, thaw_error *error)
{
    if (!*rest && setting->kind == REFUSED)
        return asks_for_nothing(value) ? THAW_OK : refuse(error, setting->why_refused, "%s", place);
    if (!*rest) {
        const char *wanted = misfit(value, setting->kind);
        return wanted ? fail_invalid(error, "%s must be %s", place, wanted) : THAW_OK;
    }
    size_t length = strcspn(rest, ".");
    AUTO_FREE char *part = allocated(strndup(rest, length));
    rest += length + (rest[length] != '\0');
    if (strcmp(part, "[]") == 0)
        return check_items(setting, value, rest, place, error);
    if (!json_is_object(value) || is_big_number(value))
        return fail_invalid(error, "%s must be an object", place);
    if (strcmp(part, "*") != 0)
        return check_member(setting, value, part, rest, place, error);
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)value, key, member)
        TRY(check_member(setting, value, key, rest, place, error));
    return THAW_OK;
}

int32_t schema_check(const json_t *config, const char *part, thaw_error *error)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (starts_with(settings[i].path, part))
            TRY(check(&settings[i], config, settings[i].path, "", error));
    }
    if (*part)
        return THAW_OK;
    if (!starts_with(text_at(config, "ociVersion"), "1."))
        return refuse(error, "the runtime knows version 1", "ociVersion %.20s",
                      text_at(config, "ociVersion"));
    if (!value_at(config, "root"))
        return fail_invalid(error, "root is missing");
    return value_at(config, "process") ? THAW_OK : fail_invalid(error, "process is missing");
}
