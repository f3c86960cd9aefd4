/* The container's root, mounts, devices, and masked and read-only paths. */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "tools/runtime/plan.h"

#define MOUNTS_MAX 1024
#define RESTRICTIONS (MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define NO_PROPAGATION "mounts do not propagate between the host and the guest"

const struct named flags_to_set[] = {
    {"ro", MS_RDONLY},
    {"rro", MS_RDONLY},
    {"nosuid", MS_NOSUID},
    {"nodev", MS_NODEV},
    {"noexec", MS_NOEXEC},
    {"sync", MS_SYNCHRONOUS},
    {"dirsync", MS_DIRSYNC},
    {"noatime", MS_NOATIME},
    {"nodiratime", MS_NODIRATIME},
    {"relatime", MS_RELATIME},
    {"strictatime", MS_STRICTATIME},
    {"bind", MS_BIND},
    {"rbind", MS_BIND | MS_REC},
    {"private", 0},
    {"rprivate", 0},
    {"defaults", 0},
    {"notmpcopyup", 0},
    {0},
};
const struct named flags_to_clear[] = {
    {"rw", MS_RDONLY},
    {"suid", MS_NOSUID},
    {"dev", MS_NODEV},
    {"exec", MS_NOEXEC},
    {"async", MS_SYNCHRONOUS},
    {"atime", MS_NOATIME},
    {"diratime", MS_NODIRATIME},
    {"norelatime", MS_RELATIME},
    {"nostrictatime", MS_STRICTATIME},
    {0},
};
static const struct named propagations[] = {
    {"shared", 0},     {"rshared", 0},     {"slave", 0}, {"rslave", 0},
    {"unbindable", 0}, {"runbindable", 0}, {0},
};
static const struct named guest_types[] = {
    {"proc", 0}, {"sysfs", 0}, {"tmpfs", 0}, {"mqueue", 0}, {"cgroup2", 0}, {0},
};

/* The guest's own, which mean the same as the host's. Each container has the standard ones. */
static const struct device {
    const char *path;
    int major;
    int minor;
    bool is_standard;
} devices[] = {
    {"/dev/null", 1, 3, true},     {"/dev/zero", 1, 5, true},        {"/dev/full", 1, 7, true},
    {"/dev/random", 1, 8, true},   {"/dev/urandom", 1, 9, true},     {"/dev/tty", 5, 0, true},
    {"/dev/fuse", 10, 229, false}, {"/dev/net/tun", 10, 200, false},
};

static const char *const links[][2] = {
    {"/proc/self/fd", "/dev/fd"},       {"/proc/self/fd/0", "/dev/stdin"},
    {"/proc/self/fd/1", "/dev/stdout"}, {"/proc/self/fd/2", "/dev/stderr"},
    {"pts/ptmx", "/dev/ptmx"},
};

struct mount {
    const char *type;
    const char *source;
    path_t path;
    unsigned long flags;
    bool copies_up;
    bool is_read_only_throughout;
    struct buffer options; /* the file system's own */
};

static void mount_clear(struct mount *mount)
{
    buffer_free(&mount->options);
}

static int32_t read_option(struct mount *mount, const char *option, thaw_error *error)
{
    const struct named *set = find_named(flags_to_set, option),
                       *clear = find_named(flags_to_clear, option);
    if (find_named(propagations, option))
        return refuse(error, NO_PROPAGATION, "the option %s", option);
    mount->is_read_only_throughout |= strcmp(option, "rro") == 0;
    if (set)
        mount->flags |= set->value;
    else if (clear)
        mount->flags &= ~clear->value;
    else if (strcmp(option, "tmpcopyup") == 0)
        mount->copies_up = true;
    else
        buffer_print(&mount->options, "%s%s", mount->options.length ? "," : "", option);
    return THAW_OK;
}

static int32_t add_source(struct plan *plan, const char *name, const char *given,
                          unsigned long flags, thaw_error *error)
{
    struct stat file;
    AUTO_FREE char *path = realpath(given, NULL);
    if (!path || stat(path, &file) < 0)
        return fail_errno(error, "cannot share %s", given);
    if (!S_ISDIR(file.st_mode) && !S_ISREG(file.st_mode))
        return refuse(error, "only folders and regular files reach the guest", "%s", given);
    plan->sources =
        allocated(reallocarray(plan->sources, plan->source_count + 1, sizeof *plan->sources));
    plan->sources[plan->source_count++] = (struct source){.name = allocated(strdup(name)),
                                                          .path = TAKE_POINTER(path),
                                                          .is_read_only = flags & MS_RDONLY,
                                                          .is_recursive = flags & MS_REC};
    return THAW_OK;
}

static int32_t plan_bind(struct plan *plan, const struct mount *mount, thaw_error *error)
{
    path_t in_guest;
    struct digits name = digits_of(plan->source_count);
    /* Linux ignores these on a bind mount too, and some tools write them. */
    if (mount->options.length > 0 && !strchr(buffer_text(&mount->options), '='))
        return refuse(error, "a bind mount has no such option", "'%s'",
                      buffer_text(&mount->options));
    TRY(add_source(plan, name.text, mount->source, mount->flags, error));
    path_format(in_guest, "." CONTAINER_SHARE "/%s", name.text);
    ADD_STEP(&plan->steps, STEP_BIND, in_guest, mount->path, DIGITS(mount->flags & RESTRICTIONS));
    struct source *source = &plan->sources[plan->source_count - 1];
    if (source->is_read_only && source->is_recursive && !mount->is_read_only_throughout)
        TRY(tree_find_writable(source, error));
    for (char **inner = source->writable; inner && *inner; inner++) {
        AUTO_FREE char *from = formatted("%s/%s", in_guest, *inner);
        AUTO_FREE char *to = formatted("%s/%s", mount->path, *inner);
        ADD_STEP(&plan->steps, STEP_BIND, from, to,
                 DIGITS(mount->flags & RESTRICTIONS & ~MS_RDONLY));
    }
    return THAW_OK;
}

/* Engines make these on the host and bind them. The container needs its own kernel's. */
static void prefer_guests_own(struct mount *mount)
{
    static const char *const types_at[][2] = {
        {"/sys", "sysfs"}, {"/sys/fs/cgroup", "cgroup2"}, {"/dev/mqueue", "mqueue"}};
    struct statfs system;
    for (size_t i = 0; i < COUNT_OF(types_at); i++) {
        if (strcmp(mount->path, types_at[i][0]) == 0 && strcmp(mount->source, mount->path) == 0)
            mount->type = mount->source = types_at[i][1];
    }
    if (strcmp(mount->path, "/dev/shm") != 0 || strcmp(mount->source, mount->path) == 0 ||
        statfs(mount->source, &system) < 0 || system.f_type != TMPFS_MAGIC)
        return;
    mount->type = mount->source = "tmpfs";
    buffer_free(&mount->options);
    buffer_print(&mount->options, "mode=1777,size=%" PRIu64,
                 (uint64_t)system.f_blocks * system.f_bsize);
}

/* `last` takes the steps that must follow all mounts. */
static int32_t plan_mount(struct plan *plan, const json_t *given, struct buffer *last,
                          thaw_error *error)
{
    __attribute__((cleanup(mount_clear))) struct mount mount = {
        .type = text_at(given, "type") ?: "", .source = text_at(given, "source") ?: ""};
    const char *destination = text_at(given, "destination");
    path_format(mount.path, "/%s", destination + strspn(destination, "/"));
    if (strlen(mount.path) <= strlen("/"))
        return fail_invalid(error, "the destination must be a path below the root");
    FOR_EACH_AT (option, given, "options")
        TRY(read_option(&mount, json_string_value(option), error));
    if ((mount.flags & MS_BIND) || strcmp(mount.type, "bind") == 0) {
        mount.type = "bind";
        prefer_guests_own(&mount);
    }
    if (strcmp(mount.type, "bind") == 0)
        return plan_bind(plan, &mount, error);
    /* The terminals that guest-init makes for the container must have names in it. */
    if (strcmp(mount.type, "devpts") == 0) {
        ADD_STEP(&plan->steps, STEP_BIND, "dev/pts", mount.path,
                 DIGITS(mount.flags & RESTRICTIONS));
        return THAW_OK;
    }
    mount.type = strcmp(mount.type, "cgroup") == 0 ? "cgroup2" : mount.type;
    if (!find_named(guest_types, mount.type))
        return refuse(error, "the guest cannot mount it", "the type '%s'", mount.type);
    if (mount.flags & MS_RDONLY)
        ADD_STEP(last, STEP_READ_ONLY, mount.path);
    /* So a device file that the container makes is of no use, as the engines' rules have it. */
    unsigned long flags = (mount.flags & ~(MS_RDONLY | MS_BIND | MS_REC)) | MS_NODEV;
    ADD_STEP(&plan->steps, mount.copies_up ? STEP_COPY_UP : STEP_MOUNT, mount.type, mount.path,
             DIGITS(flags), buffer_text(&mount.options), mount.source);
    return THAW_OK;
}

static const struct device *find_device(const json_t *given)
{
    for (size_t i = 0; i < COUNT_OF(devices) && strcmp(text_at(given, "type"), "c") == 0; i++) {
        if (devices[i].major == signed_at(given, "major") &&
            devices[i].minor == signed_at(given, "minor"))
            return &devices[i];
    }
    return NULL;
}

static int32_t plan_devices(struct plan *plan, thaw_error *error)
{
    for (size_t i = 0; i < COUNT_OF(devices) && devices[i].is_standard; i++)
        ADD_STEP(&plan->steps, STEP_BIND, devices[i].path + 1, devices[i].path, "0");
    FOR_EACH_AT (given, plan->config, "linux.devices") {
        const struct device *device = find_device(given);
        if (!device)
            return refuse(error, "a device of the host does not reach the guest",
                          "linux.devices: %s", text_at(given, "path"));
        ADD_STEP(&plan->steps, STEP_BIND, device->path + 1, text_at(given, "path"), "0");
    }
    for (size_t i = 0; i < COUNT_OF(links); i++)
        ADD_STEP(&plan->steps, STEP_LINK, links[i][0], links[i][1]);
    if (is_true_at(plan->config, "process.terminal"))
        ADD_STEP(&plan->steps, STEP_CONSOLE, "/dev/console");
    return THAW_OK;
}

int32_t mounts_plan(struct plan *plan, thaw_error *error)
{
    const json_t *config = plan->config;
    AUTO_BUFFER struct buffer last = {0};
    const char *propagation = text_at(config, "linux.rootfsPropagation") ?: "";
    if (*propagation && strcmp(propagation, "private") != 0 && strcmp(propagation, "rprivate") != 0)
        return refuse(error, NO_PROPAGATION, "linux.rootfsPropagation %s", propagation);
    if (json_array_size(value_at(config, "mounts")) > MOUNTS_MAX)
        return fail(error, THAW_E_LIMIT, "a container has at most %d mounts", MOUNTS_MAX);
    AUTO_CLOSE int root = open(text_at(config, "root.path"), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return fail_errno(error, "root.path: cannot open %s", text_at(config, "root.path"));
    TRY(add_source(plan, CONTAINER_ROOT_NAME, text_at(config, "root.path"), MS_REC, error));
    FOR_EACH_AT (mount, config, "mounts")
        TRY(error_prefix(error, plan_mount(plan, mount, &last, error), "the mount at %.200s",
                         text_at(mount, "destination")));
    TRY(plan_devices(plan, error));
    if (plan->network.secret_count > 0)
        ADD_STEP(&plan->steps, STEP_TRUST);
    ADD_STEP(&plan->steps, STEP_DIRECTORY, text_at(config, "process.cwd"));
    buffer_add(&plan->steps, last.data, last.length);
    FOR_EACH_AT (path, config, "linux.readonlyPaths")
        ADD_STEP(&plan->steps, STEP_READ_ONLY, json_string_value(path));
    FOR_EACH_AT (path, config, "linux.maskedPaths")
        ADD_STEP(&plan->steps, STEP_MASK, json_string_value(path));
    if (is_true_at(config, "root.readonly"))
        ADD_STEP(&plan->steps, STEP_READ_ONLY, "/");
    ADD_STEP(&plan->steps, STEP_PIVOT);
    return THAW_OK;
}
