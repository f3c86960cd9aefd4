/* The options that several commands take. Ranges are checked here to spare a lab's boot. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/common/command.h"

#define MAX_CPUS 32

static int32_t add_disk(const struct given_option *given, thaw_error *error)
{
    static const char *const suffixes[] = {
        [THAW_DISK_PRIVATE] = ":private",
        [THAW_DISK_READ_ONLY] = ":ro",
        [THAW_DISK_WRITE_THROUGH] = ":rw",
    };
    struct invocation *cli = given->cli;
    size_t count = 0;
    while (cli->disk_list[count])
        count++;
    if (count == THAW_EXTRA_DISKS_MAX)
        return fail_invalid(error, "a sandbox has at most %d", THAW_EXTRA_DISKS_MAX);

    thaw_disk *disk = &cli->disks[count];
    char *path = allocated(strdup(given->text));
    char *suffix = strrchr(path, ':');
    *disk = (thaw_disk){.size = sizeof *disk, .path = path};
    for (uint32_t mode = 0; suffix && mode <= THAW_DISK_WRITE_THROUGH; mode++) {
        if (strcmp(suffix, suffixes[mode]) == 0) {
            disk->mode = mode;
            *suffix = '\0';
        }
    }
    cli->disk_list[count] = disk;
    cli->machine.disks = cli->disk_list;
    return check_input_file(path, error);
}

/* Only a first look; the monitor checks the rest. */
static int32_t set_kernel(const struct given_option *given, thaw_error *error)
{
    static const struct {
        size_t offset;
        const char *magic;
    } formats[] = {{0, "\177ELF"}, {0x202, "HdrS"}, {0x38, "ARM\x64"}, {0, "\x1f\x8b"}};
    char start[1024] = {0};
    TRY(set_input_file(given, error));
    int fd = open(given->text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t length = pread(fd, start, sizeof start, 0);
    close(fd);
    for (size_t i = 0; length > 0 && i < COUNT_OF(formats); i++) {
        if (memcmp(start + formats[i].offset, formats[i].magic, strlen(formats[i].magic)) == 0)
            return THAW_OK;
    }
    return fail_invalid(error, "%s is not a kernel: no ELF vmlinux, bzImage or arm64 Image",
                        given->text);
}

static int32_t add_pair(const struct given_option *given, thaw_error *error)
{
    if (given->text[0] == '=' || !strchr(given->text, '='))
        return fail_invalid(error, "'%s' is not %s", given->text, given->flag->value);
    return add_word(given, error);
}

int32_t add_variable(const struct given_option *given, thaw_error *error)
{
    const char *text = given->text;
    if (strchr(text, '='))
        return add_pair(given, error);
    const char *value = getenv(text);
    if (!value)
        return fail_invalid(error, "%s is not set here; write %s=VALUE", text, text);
    word_list_add(given->target, formatted("%s=%s", text, value));
    return THAW_OK;
}

/* clang-format off */
#define KERNEL_FLAGS \
    {"--kernel", "FILE", "boot this kernel", AS_CUSTOM(set_kernel, SHARED(machine.kernel))}, \
    {"--initrd", "FILE", "unpack this initrd over thaw's own", AS_INPUT_FILE(SHARED(machine.initrd))}, \
    {"--kernel-args", "TEXT", "add to the kernel's command line", AS_TEXT(SHARED(machine.kernel_args))}
/* clang-format on */

const struct flag kernel_options[] = {KERNEL_FLAGS, {0}};

const struct flag machine_options[] = {
    {"--from", "NAME", "the image, snapshot or sandbox to start from (default python)",
     AS_TEXT(SHARED(machine.from))},
    {"--cold", NULL, "boot, where a restore would have been possible",
     AS_BIT(SHARED(machine.flags), THAW_SANDBOX_COLD)},
    {"--cpus", "N", "virtual CPUs, 1 to 32 (default 1)",
     AS_COUNT(SHARED(machine.cpus), 1, MAX_CPUS)},
    {"-m, --memory", "SIZE", "memory, 64M to 64G (default 512M)",
     AS_SIZE(SHARED(machine.memory_bytes), 64 * MIB, 64 * GIB)},
    {"--disk", "SIZE", "the root disk, up to 1T; it costs only what is used (default 4G)",
     AS_SIZE(SHARED(machine.disk_bytes), MIB, TIB)},
    KERNEL_FLAGS,
    {"--extra-disk", "FILE[:ro|:rw]", "add a disk; the file changes only with :rw (repeatable)",
     .set = add_disk},
    {0},
};

/* A limit of 0 is none, and so takes the place of one that a named sandbox has kept. */
static int32_t clear_if_zero(const struct given_option *given, uint64_t value, uint64_t limit)
{
    if (value == 0)
        given->cli->machine.clear_limits |= limit;
    return THAW_OK;
}

static int32_t set_max_output(const struct given_option *given, thaw_error *error)
{
    TRY(set_size(given, error));
    return clear_if_zero(given, *(uint64_t *)given->target, THAW_LIMIT_MAX_OUTPUT);
}

static int32_t set_disk_rate(const struct given_option *given, thaw_error *error)
{
    TRY(set_rate(given, error));
    return clear_if_zero(given, *(uint64_t *)given->target, THAW_LIMIT_DISK_RATE);
}

static int32_t set_lifetime(const struct given_option *given, thaw_error *error)
{
    TRY(set_duration(given, error));
    return clear_if_zero(given, *(uint64_t *)given->target, THAW_LIMIT_LIFETIME);
}

static int32_t set_idle(const struct given_option *given, thaw_error *error)
{
    TRY(set_duration(given, error));
    return clear_if_zero(given, *(uint64_t *)given->target, THAW_LIMIT_IDLE);
}

static int32_t set_cpu_percent(const struct given_option *given, thaw_error *error)
{
    TRY(set_count(given, error));
    return clear_if_zero(given, *(uint32_t *)given->target, THAW_LIMIT_CPU_PERCENT);
}

const struct flag limit_options[] = {
    {"--max-output", "SIZE", "end a command that prints more",
     AS_CUSTOM(set_max_output, SHARED(max_output_bytes)), .max = UINT64_MAX},
    {"--disk-rate", "SIZE", "the most disk traffic in a second",
     AS_CUSTOM(set_disk_rate, SHARED(machine.disk_bytes_per_second))},
    {"--lifetime", "TIME", "end the guest this long after it starts or resumes",
     AS_CUSTOM(set_lifetime, SHARED(machine.lifetime_ms))},
    {"--idle", "TIME", "end the guest once unused for this long; a started one sleeps",
     AS_CUSTOM(set_idle, SHARED(machine.idle_ms))},
    {"--cpu-percent", "N", "the share of host CPU, 100 for one; needs $THAW_CGROUP",
     AS_CUSTOM(set_cpu_percent, SHARED(machine.cpu_percent)), .max = 100ULL * MAX_CPUS},
    {"--require-jail", NULL, "fail unless every layer of the monitor's jail is active",
     AS_BIT(SHARED(machine.required_jail), THAW_JAIL_ALL)},
    {0},
};

const struct flag environment_options[] = {
    {"-e, --env", "NAME=VALUE", "set a variable; NAME alone passes yours on (repeatable)",
     AS_CUSTOM(add_variable, SHARED(env))},
    {"-w, --workdir", "DIR", "the working directory in the guest", AS_TEXT(SHARED(workdir))},
    {0},
};

const struct flag user_option[] = {
    {"-u, --user", "USER[:GROUP]", "the user in the guest, by name or number",
     AS_TEXT(SHARED(user))},
    {0},
};

const struct flag timeout_option[] = {
    {"--timeout", "TIME", "stop after this long, with status 124 (default no limit)",
     AS_DURATION(SHARED(timeout_ms))},
    {0},
};

const struct flag label_option[] = {
    {"--label", "KEY=TEXT", "store a note with the sandbox; KEY= removes it (repeatable)",
     AS_CUSTOM(add_pair, SHARED(labels))},
    {0},
};

const struct flag console_option[] = {
    {"--console", "FILE", "write the end of the serial console to FILE",
     AS_TEXT(SHARED(console_path))},
    {0},
};

const struct flag wait_option[] = {
    {"--wait", "TIME", "wait at most this long for a sandbox that is in use",
     AS_CUSTOM(set_duration, SHARED(wait_ms))},
    {0},
};

const struct flag json_option[] = {
    {"--json", NULL, "print the result as JSON", AS_SWITCH(SHARED(json))},
    {0},
};

const struct flag common_options[] = {
    {"-q, --quiet", NULL, "print no notices and no progress", AS_SWITCH(SHARED(quiet))},
    {0},
};
