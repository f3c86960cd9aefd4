#include "lib/share/plan.h"

#include "base/string_list.h"
#include "lib/host/api.h"
#include "lib/store/settings.h"
#include "wire/share.h"

void share_clear(struct share *share)
{
    share_server_stop(share->server);
    free(share->host_path);
    free(share->guest_path);
    *share = (struct share){0};
}

void share_plan_clear(struct share_plan *plan)
{
    while (plan->count > 0)
        share_clear(&plan->shares[--plan->count]);
    free(TAKE_POINTER(plan->shares));
}

struct share *share_plan_find(const struct share_plan *plan, const char *guest_path)
{
    for (size_t i = 0; i < plan->count; i++) {
        if (strcmp(plan->shares[i].guest_path, guest_path) == 0)
            return &plan->shares[i];
    }
    return NULL;
}

static int by_guest_path(const void *one, const void *other)
{
    return strcmp(((const struct share *)one)->guest_path,
                  ((const struct share *)other)->guest_path);
}

int32_t share_plan_add(struct share_plan *plan, uint32_t mode, const char *host_path,
                       const char *guest_path, thaw_error *error)
{
    if (share_plan_find(plan, guest_path))
        return fail_invalid(error, "two mounts are given for %s", guest_path);
    if (plan->count == THAW_MOUNTS_MAX)
        return fail(error, THAW_E_LIMIT, "a sandbox has at most %d mounts", THAW_MOUNTS_MAX);
    plan->shares = plan->shares ?: calloc(THAW_MOUNTS_MAX, sizeof *plan->shares);
    struct share share = {mode, strdup(host_path), strdup(guest_path), NULL};
    if (!plan->shares || !share.host_path || !share.guest_path) {
        share_clear(&share);
        return fail_no_memory(error);
    }
    plan->shares[plan->count++] = share;
    qsort(plan->shares, plan->count, sizeof share, by_guest_path);
    return THAW_OK;
}

void share_plan_remove(struct share_plan *plan, struct share *share)
{
    share_clear(share);
    plan->count--;
    memmove(share, share + 1, (size_t)(plan->shares + plan->count - share) * sizeof *share);
}

int32_t share_tidy_guest_path(const char *given, path_t tidy, thaw_error *error)
{
    if (given[0] != '/')
        return fail_invalid(error, "the path in the guest must be absolute, and '%s' is not",
                            given);
    if (strlen(given) >= PATH_MAX)
        return fail_invalid(error, "a path in the guest has at most %d bytes", PATH_MAX - 1);
    size_t used = 0;
    for (const char *name = given; *(name += strspn(name, "/")); name += strcspn(name, "/")) {
        size_t length = strcspn(name, "/");
        if (length == strlen("..") && starts_with(name, ".."))
            return fail_invalid(error, "write the guest's path %s without '..'", given);
        if (length == strlen(".") && name[0] == '.')
            continue;
        tidy[used++] = '/';
        memcpy(tidy + used, name, length);
        used += length;
    }
    tidy[0] = '/';
    tidy[MAX(used, 1)] = '\0';
    return THAW_OK;
}

static int32_t add_mount(struct share_plan *plan, const thaw_mount *given, thaw_error *error)
{
    thaw_mount mount;
    path_t host_path, guest_path;
    TRY(API_READ(&mount, given, error));
    if (mount.mode > THAW_MOUNT_PASSTHROUGH)
        return fail_invalid(error,
                            "a mount's mode is read-only, read-write, overlay or passthrough");
    if (!mount.host_path || !*mount.host_path || !mount.guest_path)
        return fail_invalid(error, "a mount needs a path on the host and one in the guest");
    TRY(share_tidy_guest_path(mount.guest_path, guest_path, error));
    if (share_path_is_reserved(guest_path))
        return fail_invalid(error, "cannot mount over %s, which the guest needs", guest_path);
    if (!realpath(mount.host_path, host_path))
        return fail_errno(error, "cannot share %s", mount.host_path);
    AUTO_CLOSE int root = -1;
    bool is_file;
    TRY(share_open_root(host_path, mode_writes_to_host(mount.mode), &root, &is_file, error));
    if (mount.mode == THAW_MOUNT_PASSTHROUGH && is_file)
        return fail_invalid(error, "a passthrough mount is for a folder, and %s is a file",
                            host_path);
    if (mount.mode == THAW_MOUNT_PASSTHROUGH && geteuid() != 0)
        return fail(error, THAW_E_PERMISSION, "only root can make a passthrough mount");
    return share_plan_add(plan, mount.mode, host_path, guest_path, error);
}

int32_t share_plan_from_mounts(struct share_plan *plan, const thaw_mount *const *mounts,
                               thaw_error *error)
{
    for (; mounts && *mounts; mounts++)
        TRY(add_mount(plan, *mounts, error));
    return THAW_OK;
}

int32_t thaw_mount_check(const thaw_mount *const *mounts, thaw_error *error)
{
    AUTO_SHARE_PLAN struct share_plan plan = {0};
    return share_plan_from_mounts(&plan, mounts, error);
}

int32_t share_plan_from_settings(struct share_plan *plan, const char *const *words,
                                 thaw_error *error)
{
    for (size_t left = strings_count(words); left >= MOUNT_WORDS; left -= MOUNT_WORDS) {
        uint32_t mode = 0;
        while (mount_mode_names[mode] &&
               strcmp(mount_mode_names[mode], words[MOUNT_MODE_WORD]) != 0)
            mode++;
        if (!mount_mode_names[mode])
            return fail(error, THAW_E_INCOMPATIBLE, "the sandbox keeps a mount of an unknown kind");
        TRY(share_plan_add(plan, mode, words[MOUNT_HOST_WORD], words[MOUNT_GUEST_WORD], error));
        words += MOUNT_WORDS;
    }
    return THAW_OK;
}

bool share_plan_store(const struct share_plan *plan, char ***words)
{
    for (size_t i = 0; i < plan->count; i++) {
        const struct share *share = &plan->shares[i];
        const char *own[MOUNT_WORDS + 1] = {[MOUNT_MODE_WORD] = mount_mode_names[share->mode],
                                            [MOUNT_HOST_WORD] = share->host_path,
                                            [MOUNT_GUEST_WORD] = share->guest_path};
        if (!strings_add_all(words, own))
            return false;
    }
    return true;
}
