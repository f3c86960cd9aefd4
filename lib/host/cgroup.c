#include "lib/host/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/files.h"
#include "base/string_list.h"

#define PREFIX "thaw-"
#define PERIOD_US 100000
#define WHOLE_CPU_PERCENT 100
/* An empty cgroup of this age is no longer waiting for its monitor. */
#define LEFTOVER_SECONDS 60
#define TEXT_MAX 256

static bool write_setting(const char *cgroup, const char *file, const char *text)
{
    path_t path;
    AUTO_CLOSE int fd = open(path_format(path, "%s/%s", cgroup, file), O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, text, strlen(text)) >= 0;
}

static bool lists_cpu(const char *cgroup, const char *file)
{
    path_t path;
    char text[TEXT_MAX];
    read_text(path_format(path, "%s/%s", cgroup, file), text, sizeof text);
    return strstr(text, "cpu ") || strstr(text, "cpu\n");
}

static int32_t find_parent(const char **parent, thaw_error *error)
{
    *parent = secure_getenv("THAW_CGROUP");
    if (!*parent || !**parent)
        return fail(error, THAW_E_UNSUPPORTED,
                    "a CPU limit needs a delegated cgroup v2: set THAW_CGROUP to its folder");
    if (!lists_cpu(*parent, "cgroup.controllers") || access(*parent, W_OK) != 0)
        return fail(error, THAW_E_UNSUPPORTED,
                    "a CPU limit needs a writable cgroup v2 with the cpu controller, and "
                    "THAW_CGROUP=%s is none",
                    *parent);
    return THAW_OK;
}

int32_t cgroup_check(thaw_error *error)
{
    const char *parent;
    return find_parent(&parent, error);
}

/* Callers that exit leave theirs behind. One with a process in it cannot be removed. */
static void collect_leftovers(const char *parent)
{
    path_t path;
    char **names = list_directory(AT_FDCWD, parent);
    for (size_t i = 0; names && names[i]; i++) {
        if (!starts_with(names[i], PREFIX))
            continue;
        char *end;
        long long made_at = strtoll(names[i] + strlen(PREFIX), &end, 0);
        if (*end == '-' && made_at < time(NULL) - LEFTOVER_SECONDS)
            rmdir(path_format(path, "%s/%s", parent, names[i]));
    }
    strings_free(names);
}

int32_t cgroup_create(uint64_t cpu_percent, char **path, thaw_error *error)
{
    const char *parent;
    path_t folder;
    char quota[TEXT_MAX];
    TRY(find_parent(&parent, error));
    collect_leftovers(parent);
    snprintf(quota, sizeof quota, "%" PRIu64 " %d", cpu_percent * PERIOD_US / WHOLE_CPU_PERCENT,
             PERIOD_US);
    path_format(folder, "%s/" PREFIX "%lld-%" PRIx64, parent, (long long)time(NULL), random_id());

    bool has_controller = lists_cpu(parent, "cgroup.subtree_control") ||
                          write_setting(parent, "cgroup.subtree_control", "+cpu");
    if (!has_controller || mkdir(folder, S_IRWXU) != 0 ||
        !write_setting(folder, "cpu.max", quota)) {
        const char *cause = strerrordesc_np(errno);
        rmdir(folder);
        return fail(error, THAW_E_UNSUPPORTED, "cannot set a CPU limit below %s: %s", parent,
                    cause);
    }
    *path = strdup(folder);
    if (*path)
        return THAW_OK;
    rmdir(folder);
    return fail_no_memory(error);
}
