#include "tools/runtime/cgroup.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#define CGROUP_MOUNT "/sys/fs/cgroup"
#define CGROUP_MODE 0755
#define SLICE_SUFFIX ".slice"
#define EMPTY_TIMEOUT_MS 30000
/* Linux announces at most one change in 10 ms or so. */
#define LOOK_AGAIN_MS 2

bool write_setting(const char *folder, const char *name, const char *value)
{
    path_t path;
    AUTO_CLOSE int fd = open(path_format(path, "%s/%s", folder, name), O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, value, strlen(value)) >= 0;
}

/* "a-b.slice:docker:ID" is "/a.slice/a-b.slice/docker-ID.scope". */
static int32_t add_systemd_path(struct buffer *path, const char *given, thaw_error *error)
{
    AUTO_FREE char *copy = allocated(strdup(given));
    char *name = copy;
    const char *slice = strsep(&name, ":"), *prefix = strsep(&name, ":");
    slice = *slice ? slice : "system" SLICE_SUFFIX;
    const char *suffix = strstr(slice, SLICE_SUFFIX);
    if (!name || !*name || !suffix || strchr(given, '/'))
        return fail_invalid(error,
                            "with --systemd-cgroup, linux.cgroupsPath must be SLICE:PREFIX:NAME");
    for (const char *end = slice; *slice != '-' && end <= suffix; end++) {
        if (*end == '-' || end == suffix)
            buffer_print(path, "/%.*s" SLICE_SUFFIX, (int)(end - slice), slice);
    }
    buffer_print(path, "/%s%s%s.scope", prefix, *prefix ? "-" : "", name);
    return THAW_OK;
}

int32_t cgroup_find(const struct runtime *runtime, const json_t *config, path_t path,
                    thaw_error *error)
{
    AUTO_BUFFER struct buffer within = {0};
    const char *given = text_at(config, "linux.cgroupsPath") ?: "";
    path[0] = '\0';
    if (!*given)
        return THAW_OK;
    if (runtime->has_systemd_cgroups)
        TRY(add_systemd_path(&within, given, error));
    else
        buffer_print(&within, "/%s", given + strspn(given, "/"));
    path_format(path, CGROUP_MOUNT "%s/", buffer_text(&within));
    if (!*path || strstr(path, "/../"))
        return fail_invalid(error, "linux.cgroupsPath must be a path with no '..'");
    return THAW_OK;
}

/* One by one, since a parent may have only some. */
static void delegate(const char *parent)
{
    static const char *const controllers[] = {"+cpu", "+cpuset", "+io", "+memory", "+pids"};
    for (size_t i = 0; i < COUNT_OF(controllers); i++)
        write_setting(parent, "cgroup.subtree_control", controllers[i]);
}

static int32_t make_cgroup(const char *path, thaw_error *error)
{
    path_t part;
    for (const char *end = path + strlen(CGROUP_MOUNT); end[1];) {
        delegate(path_format(part, "%.*s", (int)(end - path), path));
        end = strchr(end + 1, '/');
        if (mkdir(path_format(part, "%.*s", (int)(end - path), path), CGROUP_MODE) < 0 &&
            errno != EEXIST)
            return fail_errno(error, "cannot make the cgroup %s", part);
    }
    return THAW_OK;
}

int32_t cgroup_enter(const struct container *container, const char *path, thaw_error *error)
{
    struct statfs system;
    if (!*path)
        return fail_invalid(error, "linux.cgroupsPath is missing");
    if (statfs(CGROUP_MOUNT, &system) < 0 || system.f_type != CGROUP2_SUPER_MAGIC)
        return refuse(error, "the host does not have cgroup v2 alone", "linux.cgroupsPath");
    if (access(path, F_OK) < 0) {
        /* First, so that a kill cannot leave a cgroup of which `delete` knows nothing. */
        TRY(container_write(container, OWN_CGROUP_FILE, path, error));
        TRY(make_cgroup(path, error));
    }
    if (!write_setting(path, "cgroup.procs", "0"))
        return fail_errno(error, "cannot join the cgroup %s", path);
    return container_write(container, CGROUP_FILE, path, error);
}

int32_t cgroup_set(const char *path, char *const *settings, thaw_error *error)
{
    for (; settings && *settings; settings++) {
        AUTO_FREE char *name = allocated(strndup(*settings, strcspn(*settings, "=")));
        if (!*path || !write_setting(path, name, *settings + strlen(name) + 1))
            return fail(error, THAW_E_UNSUPPORTED,
                        "linux.resources: cannot set %s in the host's cgroup: %s", *settings,
                        *path ? strerror(errno) : "it has none");
    }
    return THAW_OK;
}

void cgroup_exhaust_memory(const struct container *container, const char *path)
{
    if (faccessat(container->folder, OWN_CGROUP_FILE, F_OK, 0) < 0)
        return;
    write_setting(path, "memory.swap.max", "0");
    write_setting(path, "memory.max", "0");
}

int32_t cgroup_remove(const char *path, thaw_error *error)
{
    deadline_t deadline = deadline_after_ms(EMPTY_TIMEOUT_MS);
    if (access(path, F_OK) < 0)
        return THAW_OK;
    write_setting(path, "cgroup.kill", "1");
    while (rmdir(path) < 0 && errno != ENOENT) {
        if (errno != EBUSY || deadline_left_ms(deadline) == 0)
            return fail_errno(error, "cannot remove the cgroup %s", path);
        poll(NULL, 0, LOOK_AGAIN_MS);
    }
    return THAW_OK;
}
