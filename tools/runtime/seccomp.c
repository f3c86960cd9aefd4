/*
 * linux.seccomp, compiled for the guest, which runs only its own architecture's programs. That
 * takes libseccomp longer than a restore, so the store keeps each profile with its filter.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <zlib.h>

#include "tools/runtime/container.h"
#include "tools/runtime/plan.h"

#define ARGUMENTS_MAX 6

static const struct named actions[] = {
    NAMED(SCMP_ACT_KILL),
    NAMED(SCMP_ACT_KILL_PROCESS),
    NAMED(SCMP_ACT_KILL_THREAD),
    NAMED(SCMP_ACT_TRAP),
    NAMED(SCMP_ACT_ALLOW),
    NAMED(SCMP_ACT_LOG),
    {"SCMP_ACT_ERRNO", SCMP_ACT_ERRNO(0)},
    {"SCMP_ACT_TRACE", SCMP_ACT_TRACE(0)},
    {0},
};

static const struct named comparisons[] = {
    NAMED(SCMP_CMP_NE), NAMED(SCMP_CMP_LT), NAMED(SCMP_CMP_LE),        NAMED(SCMP_CMP_EQ),
    NAMED(SCMP_CMP_GE), NAMED(SCMP_CMP_GT), NAMED(SCMP_CMP_MASKED_EQ), {0},
};

static int32_t read_action(const char *name, const json_t *number, uint32_t *action,
                           thaw_error *error)
{
    const struct named *known = find_named(actions, name);
    if (!known)
        return refuse(error, "the guest has no such action", "%s", name);
    *action = (uint32_t)known->value;
    if (*action == SCMP_ACT_ERRNO(0) || *action == SCMP_ACT_TRACE(0))
        *action |= number ? (uint16_t)json_integer_value(number) : EPERM;
    return THAW_OK;
}

struct conditions {
    struct scmp_arg_cmp list[ARGUMENTS_MAX];
    unsigned count;
    bool are_alternatives; /* as other runtimes take several for one argument */
};

static int32_t read_conditions(const json_t *rule, struct conditions *conditions, thaw_error *error)
{
    unsigned seen = 0;
    FOR_EACH_AT (given, rule, "args") {
        const struct named *comparison = find_named(comparisons, text_at(given, "op"));
        uint64_t index = unsigned_at(given, "index");
        if (!comparison || index >= ARGUMENTS_MAX || conditions->count == ARGUMENTS_MAX)
            return fail_invalid(
                error, "a rule has up to six args, each with a known op and an index below six");
        conditions->list[conditions->count++] =
            (struct scmp_arg_cmp){(unsigned)index, (enum scmp_compare)comparison->value,
                                  unsigned_at(given, "value"), unsigned_at(given, "valueTwo")};
        conditions->are_alternatives |= seen >> index & 1;
        seen |= 1U << index;
    }
    return THAW_OK;
}

static int32_t add_rule(scmp_filter_ctx filter, const json_t *rule, uint32_t usual,
                        thaw_error *error)
{
    uint32_t action = 0;
    struct conditions conditions = {0};
    TRY(read_action(text_at(rule, "action"), value_at(rule, "errnoRet"), &action, error));
    TRY(read_conditions(rule, &conditions, error));
    unsigned rules = conditions.are_alternatives ? conditions.count : 1;
    FOR_EACH_AT (name, rule, "names") {
        /* Profiles list the calls of every architecture and version. */
        int call = seccomp_syscall_resolve_name(json_string_value(name));
        for (unsigned i = 0; call >= 0 && action != usual && i < rules; i++) {
            errno = -seccomp_rule_add_array(filter, action, call, conditions.count / rules,
                                            &conditions.list[i]);
            if (errno && errno != EEXIST)
                return fail_errno(error, "cannot add the rule for %s", json_string_value(name));
        }
    }
    return THAW_OK;
}

static void release_filter(scmp_filter_ctx *filter)
{
    seccomp_release(*filter);
}

/* Adds the file's content, if it is no larger than a message. */
static bool add_content(struct buffer *content, int fd)
{
    uint64_t size;
    if (!io_size(fd, &size) || size > CONTAINER_MESSAGE_MAX ||
        !io_read_at(fd, buffer_reserve(content, size), size, 0))
        return false;
    content->length += size;
    return true;
}

static int32_t compile(const json_t *profile, struct buffer *program, thaw_error *error)
{
    uint32_t usual = 0;
    /* The filter is loaded by a process with one thread, and the guest keeps no log of it. */
    FOR_EACH_AT (flag, profile, "flags") {
        if (strcmp(json_string_value(flag), "SECCOMP_FILTER_FLAG_TSYNC") != 0 &&
            strcmp(json_string_value(flag), "SECCOMP_FILTER_FLAG_SPEC_ALLOW") != 0)
            return refuse(error, "the guest would not apply it", "%s", json_string_value(flag));
    }
    TRY(read_action(text_at(profile, "defaultAction"), value_at(profile, "defaultErrnoRet"), &usual,
                    error));
    __attribute__((cleanup(release_filter))) scmp_filter_ctx filter = seccomp_init(usual);
    if (!filter)
        return fail_invalid(error, "libseccomp does not take its defaultAction");
    FOR_EACH_AT (rule, profile, "syscalls")
        TRY(add_rule(filter, rule, usual, error));
    AUTO_CLOSE int fd = memfd_create("filter", MFD_CLOEXEC);
    if (seccomp_export_bpf(filter, fd) < 0 || !add_content(program, fd))
        return fail(error, THAW_E_SYSTEM, "libseccomp cannot compile it");
    return THAW_OK;
}

/* A kept file starts with all that its filter was made from, so its name need not be unique. */
static int32_t find_or_compile(const struct runtime *runtime, const json_t *profile,
                               struct buffer *program, thaw_error *error)
{
    path_t folder, path;
    const struct scmp_version *version = seccomp_version();
    AUTO_FREE char *text = allocated(json_dumps(profile, JSON_COMPACT));
    AUTO_FREE char *key = formatted("%s %u.%u.%u %s\n", thaw_version(), version->major,
                                    version->minor, version->micro, text);
    size_t length = strlen(key);
    TRY(store_folder(runtime, "seccomp", folder, error));
    path_format(path, "%s/%08lx", folder, crc32_z(0, (const uint8_t *)key, length));
    AUTO_CLOSE int kept = open(path, O_RDONLY | O_CLOEXEC);
    if (!add_content(program, kept) || program->length <= length ||
        memcmp(program->data, key, length) != 0) {
        buffer_free(program);
        buffer_add_text(program, key);
        TRY(compile(profile, program, error));
        write_whole_file(path, program->data, program->length, NULL);
    }
    buffer_consume(program, length);
    return THAW_OK;
}

int32_t seccomp_plan(struct buffer *steps, const struct runtime *runtime, const json_t *profile,
                     thaw_error *error)
{
    AUTO_BUFFER struct buffer program = {0};
    if (!profile)
        return THAW_OK;
    TRY(error_prefix(error, find_or_compile(runtime, profile, &program, error), "linux.seccomp"));
    if (program.length > BPF_MAXINSNS * sizeof(struct sock_filter))
        return fail(error, THAW_E_LIMIT, "linux.seccomp comes to more than %d instructions",
                    BPF_MAXINSNS);
    for (uint64_t instruction; program.length >= sizeof instruction;
         buffer_consume(&program, sizeof instruction)) {
        char text[NUMBER_SIZE];
        memcpy(&instruction, program.data, sizeof instruction);
        snprintf(text, sizeof text, "%" PRIx64, instruction);
        ADD_STEP(steps, STEP_SECCOMP, text);
    }
    return THAW_OK;
}
