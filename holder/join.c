#include "holder/join.h"

#include "base/confine.h"

static void copy_mount(void *context, const thaw_mount *mount)
{
    struct mount_list *list = context;
    if (list->count == THAW_MOUNTS_MAX)
        return;
    thaw_mount *copy = &list->mounts[list->count];
    *copy = (thaw_mount){sizeof *copy, mount->mode, strdup(mount->host_path),
                         strdup(mount->guest_path)};
    list->has_failed |= !copy->host_path || !copy->guest_path;
    list->pointers[list->count++] = copy;
}

int32_t mount_list_read(struct mount_list *list, thaw_sandbox *sandbox, thaw_error *error)
{
    TRY(thaw_mount_list(sandbox, copy_mount, list, error));
    return list->has_failed ? fail_no_memory(error) : THAW_OK;
}

void mount_list_clear(struct mount_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free((char *)list->mounts[i].host_path);
        free((char *)list->mounts[i].guest_path);
    }
    *list = (struct mount_list){0};
}

static bool has_guest_path(const thaw_mount *const *mounts, const char *path)
{
    for (; *mounts; mounts++) {
        if (strcmp((*mounts)->guest_path, path) == 0)
            return true;
    }
    return false;
}

static int32_t replace_mounts(thaw_sandbox *sandbox, const thaw_mount *const *wanted,
                              deadline_t deadline, thaw_error *error)
{
    __attribute__((cleanup(mount_list_clear))) struct mount_list present = {0};
    TRY(mount_list_read(&present, sandbox, error));
    for (size_t i = 0; i < present.count; i++) {
        const char *path = present.mounts[i].guest_path;
        if (!has_guest_path(wanted, path))
            TRY(thaw_mount_remove(sandbox, path, deadline_left_ms(deadline), error));
    }
    for (; *wanted; wanted++)
        TRY(thaw_mount_add(sandbox, *wanted, deadline_left_ms(deadline), error));
    return THAW_OK;
}

static bool changes_limits(const struct settings *present, const thaw_sandbox_options *options)
{
    struct settings wanted = *present;
    settings_apply_limits(&wanted, options);
    return wanted.disk_bytes_per_second != present->disk_bytes_per_second ||
           wanted.lifetime_ms != present->lifetime_ms || wanted.idle_ms != present->idle_ms ||
           wanted.cpu_percent != present->cpu_percent;
}

int32_t join_apply_options(thaw_sandbox *sandbox, const thaw_sandbox_options *options,
                           deadline_t deadline, thaw_error *error)
{
    const char *name = sandbox->name;
    if (options->audit || changes_limits(&sandbox->settings, options))
        return fail(error, THAW_E_UNSUPPORTED,
                    "'%s' is running, and gets its %s only when it is started; run 'thaw stop %s', "
                    "and give that to 'thaw start'",
                    name, options->audit ? "behaviour log" : "limits", name);
    uint32_t jail = monitor_facts(&sandbox->monitor).jail;
    TRY(confine_check_required("the monitor's", options->required_jail & ~jail, error));
    if (options->mounts)
        TRY(thaw_mount_check(options->mounts, error));
    if (options->network && !(options->network->flags & THAW_NETWORK_OPTIONAL))
        TRY(thaw_network_set(sandbox, options->network, deadline_left_ms(deadline), error));
    return options->mounts ? replace_mounts(sandbox, options->mounts, deadline, error) : THAW_OK;
}
