/* The options that several commands take. Ranges are checked here to spare a lab's boot. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/common/command.h"

#define MIB (1ULL << 20)
#define GIB (1ULL << 30)
#define TIB (1ULL << 40)
#define MAX_CPUS 32

static int32_t add_disk(const struct flag *flag, const char *text, thaw_error *error)
{
    static const char *const suffixes[] = {
        [THAW_DISK_PRIVATE] = ":private",
        [THAW_DISK_READ_ONLY] = ":ro",
        [THAW_DISK_WRITE_THROUGH] = ":rw",
    };
    static thaw_disk disks[THAW_EXTRA_DISKS_MAX];
    static const thaw_disk *list[THAW_EXTRA_DISKS_MAX + 1];
    static size_t count;
    if (count == THAW_EXTRA_DISKS_MAX)
        return cli_refuse(error, "a sandbox has at most %d", THAW_EXTRA_DISKS_MAX);

    thaw_disk *disk = &disks[count];
    char *path = allocated(strdup(text));
    char *suffix = strrchr(path, ':');
    *disk = (thaw_disk){.size = sizeof *disk, .path = path};
    for (uint32_t mode = 0; suffix && mode <= THAW_DISK_WRITE_THROUGH; mode++) {
        if (strcmp(suffix, suffixes[mode]) == 0) {
            disk->mode = mode;
            *suffix = '\0';
        }
    }
    list[count++] = disk;
    *(const thaw_disk *const **)flag->target = list;
    return set_input_file(&(struct flag){.target = &disk->path}, path, error);
}

/* Only a first look; the monitor checks the rest. */
static int32_t set_kernel(const struct flag *flag, const char *text, thaw_error *error)
{
    static const struct {
        size_t offset;
        const char *magic;
    } formats[] = {{0, "\177ELF"}, {0x202, "HdrS"}, {0x38, "ARM\x64"}, {0, "\x1f\x8b"}};
    char start[1024] = {0};
    CLI_TRY(set_input_file(flag, text, error));
    int fd = open(text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t length = pread(fd, start, sizeof start, 0);
    close(fd);
    for (size_t i = 0; length > 0 && i < sizeof formats / sizeof *formats; i++) {
        if (memcmp(start + formats[i].offset, formats[i].magic, strlen(formats[i].magic)) == 0)
            return THAW_OK;
    }
    return cli_refuse(error, "%s is not a kernel: no ELF vmlinux, bzImage or arm64 Image", text);
}

static int32_t add_pair(const struct flag *flag, const char *text, thaw_error *error)
{
    if (text[0] == '=' || !strchr(text, '='))
        return cli_refuse(error, "'%s' is not %s", text, flag->value);
    return add_word(flag, text, error);
}

static int32_t add_variable(const struct flag *flag, const char *text, thaw_error *error)
{
    if (strchr(text, '='))
        return add_pair(flag, text, error);
    const char *value = getenv(text);
    if (!value)
        return cli_refuse(error, "%s is not set here; write %s=VALUE", text, text);
    char *pair;
    return add_word(flag, allocated(asprintf(&pair, "%s=%s", text, value) < 0 ? NULL : pair),
                    error);
}

/* clang-format off */
#define KERNEL_FLAGS \
    {"--kernel", "FILE", "boot this kernel", .set = set_kernel, .target = &cli.machine.kernel}, \
    {"--initrd", "FILE", "unpack this initrd over thaw's own", AS_INPUT_FILE(cli.machine.initrd)}, \
    {"--kernel-args", "TEXT", "add to the kernel's command line", AS_TEXT(cli.machine.kernel_args)}
/* clang-format on */

const struct flag kernel_options[] = {KERNEL_FLAGS, {0}};

const struct flag machine_options[] = {
    {"--from", "NAME", "the image, snapshot or sandbox to start from (default python)",
     AS_TEXT(cli.machine.from)},
    {"--cold", NULL, "boot, where a restore would have been possible",
     AS_BIT(cli.machine.flags, THAW_SANDBOX_COLD)},
    {"--cpus", "N", "virtual CPUs, 1 to 32 (default 1)", AS_COUNT(cli.machine.cpus, 1, MAX_CPUS)},
    {"-m, --memory", "SIZE", "memory, 64M to 64G (default 512M)",
     AS_SIZE(cli.machine.memory_bytes, 64 * MIB, 64 * GIB)},
    {"--disk", "SIZE", "the root disk, up to 1T; it costs only what is used (default 4G)",
     AS_SIZE(cli.machine.disk_bytes, MIB, TIB)},
    KERNEL_FLAGS,
    {"--extra-disk", "FILE[:ro|:rw]", "add a disk; the file changes only with :rw (repeatable)",
     .set = add_disk, .target = &cli.machine.disks},
    {0},
};

/* A limit of 0 is none, and so takes the place of one that a named sandbox has kept. */
static int32_t clear_if_zero(uint64_t value, uint64_t limit)
{
    if (value == 0)
        cli.machine.clear_limits |= limit;
    return THAW_OK;
}

static int32_t set_max_output(const struct flag *flag, const char *text, thaw_error *error)
{
    CLI_TRY(set_size(flag, text, error));
    return clear_if_zero(cli.max_output_bytes, THAW_LIMIT_MAX_OUTPUT);
}

static int32_t set_disk_rate(const struct flag *flag, const char *text, thaw_error *error)
{
    CLI_TRY(set_rate(flag, text, error));
    return clear_if_zero(cli.machine.disk_bytes_per_second, THAW_LIMIT_DISK_RATE);
}

static int32_t set_lifetime(const struct flag *flag, const char *text, thaw_error *error)
{
    CLI_TRY(set_duration(flag, text, error));
    return clear_if_zero(cli.machine.lifetime_ms, THAW_LIMIT_LIFETIME);
}

static int32_t set_idle(const struct flag *flag, const char *text, thaw_error *error)
{
    CLI_TRY(set_duration(flag, text, error));
    return clear_if_zero(cli.machine.idle_ms, THAW_LIMIT_IDLE);
}

static int32_t set_cpu_percent(const struct flag *flag, const char *text, thaw_error *error)
{
    CLI_TRY(set_count(flag, text, error));
    return clear_if_zero(cli.machine.cpu_percent, THAW_LIMIT_CPU_PERCENT);
}

const struct flag limit_options[] = {
    {"--max-output", "SIZE", "end a command that prints more", .set = set_max_output,
     .target = &cli.max_output_bytes, .max = UINT64_MAX},
    {"--disk-rate", "SIZE", "the most disk traffic in a second", .set = set_disk_rate,
     .target = &cli.machine.disk_bytes_per_second},
    {"--lifetime", "TIME", "end the guest this long after it starts or resumes",
     .set = set_lifetime, .target = &cli.machine.lifetime_ms},
    {"--idle", "TIME", "end the guest once it has been unused for this long", .set = set_idle,
     .target = &cli.machine.idle_ms},
    {"--cpu-percent", "N", "the share of host CPU, 100 for one; needs $THAW_CGROUP",
     .set = set_cpu_percent, .target = &cli.machine.cpu_percent, .max = 100ULL * MAX_CPUS},
    {"--require-jail", NULL, "fail unless every layer of the monitor's jail is active",
     AS_BIT(cli.machine.required_jail, THAW_JAIL_ALL)},
    {0},
};

const struct flag environment_options[] = {
    {"-e, --env", "NAME=VALUE", "set a variable; NAME alone passes yours on (repeatable)",
     .set = add_variable, .target = &cli.env},
    {"-w, --workdir", "DIR", "the working directory in the guest", AS_TEXT(cli.workdir)},
    {0},
};

const struct flag user_option[] = {
    {"-u, --user", "USER[:GROUP]", "the user in the guest, by name or number", AS_TEXT(cli.user)},
    {0},
};

const struct flag timeout_option[] = {
    {"--timeout", "TIME", "stop after this long, with status 124 (default no limit)",
     AS_DURATION(cli.timeout_ms)},
    {0},
};

const struct flag label_option[] = {
    {"--label", "KEY=TEXT", "store a note with the sandbox; KEY= removes it (repeatable)",
     .set = add_pair, .target = &cli.labels},
    {0},
};

const struct flag console_option[] = {
    {"--console", "FILE", "write the end of the serial console to FILE", AS_TEXT(cli.console_path)},
    {0},
};

const struct flag wait_option[] = {
    {"--wait", "TIME", "wait at most this long for a sandbox that is in use", .set = set_duration,
     .target = &cli.wait_ms},
    {0},
};

const struct flag json_option[] = {
    {"--json", NULL, "print the result as JSON", AS_SWITCH(cli.json)},
    {0},
};

const struct flag common_options[] = {
    {"-q, --quiet", NULL, "print no notices and no progress", AS_SWITCH(cli.quiet)},
    {0},
};
