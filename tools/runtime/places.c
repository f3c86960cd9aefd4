/* Where the runtime keeps its state and its templates. */
#include "tools/runtime/runtime.h"

const char *absolute_path(const char *path)
{
    path_t here;
    return !path || path[0] == '/' || !getcwd(here, sizeof here) ? path
                                                                 : formatted("%s/%s", here, path);
}

/* A rootless engine runs its runtime as the root of a user namespace. */
static bool is_real_root(void)
{
    char map[KIB], *rest;
    if (geteuid() != 0 || !read_text("/proc/self/uid_map", map, sizeof map))
        return geteuid() == 0;
    return strtoul(map, &rest, DECIMAL) == 0 && strtoul(rest, NULL, DECIMAL) == 0;
}

/* Engines pass few variables on, so root's places depend on none. */
void choose_places(struct runtime *runtime)
{
    bool is_root = is_real_root();
    const char *own_folder = is_root ? NULL : getenv("XDG_RUNTIME_DIR");
    if (!runtime->root)
        runtime->root = own_folder ? formatted("%s/" PROGRAM, own_folder) : SYSTEM_ROOT;
    if (!runtime->store && is_root && !getenv("THAW_HOME"))
        runtime->store = SYSTEM_STORE;
    runtime->root = absolute_path(runtime->root);
    runtime->store = absolute_path(runtime->store);
    runtime->log = absolute_path(runtime->log);
}

int32_t store_folder(const struct runtime *runtime, const char *name, path_t path,
                     thaw_error *error)
{
    thaw_store *store;
    TRY(thaw_store_open(
        &(thaw_store_options){.size = sizeof(thaw_store_options), .path = runtime->store}, &store,
        error));
    path_format(path, "%s/containers/%s", thaw_store_path(store), name);
    thaw_store_close(store);
    return make_directories(path, error);
}
