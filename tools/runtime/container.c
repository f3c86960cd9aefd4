#include "tools/runtime/container.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/io.h"
#include "tools/common/json_text.h"

#define LOCK_FILE "lock"
#define STATUS_FILE "status"
#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-."
#define FILE_MODE 0644

static const struct named status_names[] = {
    {"creating", CREATING}, {"created", CREATED}, {"running", RUNNING},
    {"paused", PAUSED},     {"stopped", STOPPED}, {0},
};

static const char *status_name(enum status status)
{
    return status_names[__builtin_ctz(status)].name;
}

int32_t write_whole_file(const char *path, const void *data, size_t length, thaw_error *error)
{
    path_t draft;
    path_format(draft, "%s.%d", path, gettid());
    AUTO_CLOSE int fd =
        open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, FILE_MODE);
    if (fd >= 0 && io_write_at(fd, data, length, 0) && rename(draft, path) == 0)
        return THAW_OK;
    int32_t status = fail_errno(error, "cannot write %s", path);
    unlink(draft);
    return status;
}

int32_t write_pid_file(const char *path, pid_t pid, thaw_error *error)
{
    AUTO_FREE char *text = formatted("%d", pid);
    return path ? write_whole_file(path, text, strlen(text), error) : THAW_OK;
}

int32_t container_write(const struct container *container, const char *name, const char *text,
                        thaw_error *error)
{
    path_t path;
    return write_whole_file(path_format(path, "%s/%s", container->path, name), text, strlen(text),
                            error);
}

bool container_read_path(const struct container *container, const char *name, path_t path)
{
    path_t file;
    return read_text(path_format(file, "%s/%s", container->path, name), path, PATH_MAX);
}

static int32_t name_it(struct container *container, const struct runtime *runtime, const char *id,
                       thaw_error *error)
{
    *container = (struct container){runtime, id, .folder = -1, .status = STOPPED};
    if (!*id || *id == '.' || id[strspn(id, ID_CHARACTERS)] || strlen(id) > NAME_MAX)
        return fail_invalid(error,
                            "a container's id has up to %d letters, digits and '_+-.', and "
                            "starts with no dot",
                            NAME_MAX);
    path_format(container->path, "%s/%s", runtime->root, id);
    return THAW_OK;
}

int32_t container_make(struct container *container, const struct runtime *runtime, const char *id,
                       const char *bundle, json_t *config, thaw_error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    TRY(name_it(container, runtime, id, error));
    TRY(make_directories(runtime->root, error));
    if (mkdir(container->path, S_IRWXU) < 0)
        return errno == EEXIST ? fail(error, THAW_E_EXISTS, "container %s already exists", id)
                               : fail_errno(error, "cannot make %s", container->path);
    container->folder = open(container->path, O_DIRECTORY | O_CLOEXEC);
    container->config = config;
    container->status = CREATING;
    json_text_add_line(&text, config, 0);
    int32_t status = container_write(container, BUNDLE_FILE, bundle, error)
                         ?: container_write(container, CONFIG_FILE, buffer_text(&text), error);
    if (status != THAW_OK)
        remove_tree(AT_FDCWD, container->path);
    return status;
}

void container_look(struct container *container)
{
    path_t name;
    struct flock lock = {.l_type = F_WRLCK};
    AUTO_CLOSE int fd = openat(container->folder, LOCK_FILE, O_RDONLY | O_CLOEXEC);
    bool is_kept = fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    container_read_path(container, STATUS_FILE, name);
    const struct named *known = find_named(status_names, name);
    container->keeper = is_kept ? lock.l_pid : 0;
    container->status = !is_kept ? STOPPED : known ? (enum status)known->value : CREATING;
}

int32_t container_open(struct container *container, const struct runtime *runtime, const char *id,
                       unsigned allowed, thaw_error *error)
{
    path_t path;
    TRY(name_it(container, runtime, id, error));
    container->folder = open(container->path, O_DIRECTORY | O_CLOEXEC);
    /* Engines look for the words of this message, and of the one for a stopped container. */
    if (container->folder < 0)
        return errno == ENOENT ? fail(error, THAW_E_NOT_FOUND, "container %s does not exist", id)
                               : fail_errno(error, "cannot open %s", container->path);
    config_load(path_format(path, "%s/" CONFIG_FILE, container->path), "", &container->config,
                NULL);
    container_look(container);
    if (container->status & allowed)
        return THAW_OK;
    if (container->status == STOPPED)
        return fail(error, THAW_E_STOPPED, "container not running: %s has stopped", id);
    return fail_invalid(error, "container %s is %s", id, status_name(container->status));
}

/* Closing any descriptor of the file would release the lock, so the keeper never looks. */
int32_t container_lock(const struct container *container, thaw_error *error)
{
    int fd = openat(container->folder, LOCK_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, FILE_MODE);
    if (fd < 0 || fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0)
        return fail_errno(error, "cannot lock %s", container->path);
    return THAW_OK;
}

int32_t container_set_status(struct container *container, enum status status, thaw_error *error)
{
    container->status = status;
    return container_write(container, STATUS_FILE, status_name(status), error);
}

json_t *container_state(const struct container *container)
{
    path_t bundle;
    container_read_path(container, BUNDLE_FILE, bundle);
    return allocated(json_pack("{s:s, s:s, s:s, s:i, s:o, s:O*}", "ociVersion", OCI_VERSION, "id",
                               container->id, "status", status_name(container->status), "pid",
                               container->keeper, "bundle", json_from_text(bundle), "annotations",
                               value_at(container->config, "annotations")));
}
