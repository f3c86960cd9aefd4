#include "lib/store/layer_directory.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "lib/store/store.h"

static char *path_of_fd(path_t path, int fd)
{
    return path_format(path, "/proc/self/fd/%d", fd);
}

bool link_open_file(int fd, int directory, const char *name)
{
    path_t path;
    return linkat(AT_FDCWD, path_of_fd(path, fd), directory, name, AT_SYMLINK_FOLLOW) == 0;
}

static int32_t seal(struct layer_directory *layers, struct layer *layer, thaw_error *error)
{
    (void)layers;
    path_t path;
    AUTO_CLOSE int writable = take_fd(&layer->fd);
    if (fchmod(writable, S_IRUSR) == 0)
        layer->fd = open(path_of_fd(path, writable), O_RDONLY | O_CLOEXEC);
    return layer->fd < 0 ? fail_errno(error, "cannot seal a layer") : THAW_OK;
}

static int32_t create_named(struct layer_directory *layers, struct layer *layer, thaw_error *error)
{
    path_t name;
    layer->fd = openat(((struct host_directory *)layers)->directory, layer_name(name, layer),
                       O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return layer->fd < 0 ? fail_errno(error, "cannot create a layer") : THAW_OK;
}

/*
 * This fails for a layer on another file system, and for one whose last name was removed. Another
 * file of the same name will not do, since whoever sent that chose its id.
 */
static bool adopt_by_link(struct layer_directory *layers, const struct layer *layer)
{
    path_t name;
    int directory = ((struct host_directory *)layers)->directory;
    if (layer->id == LAYER_FOREIGN)
        return false;
    AUTO_CLOSE int present = openat(directory, layer_name(name, layer), O_PATH | O_CLOEXEC);
    return present >= 0 ? are_same_file(present, layer->fd)
                        : link_open_file(layer->fd, directory, name);
}

struct host_directory layers_in(int directory)
{
    return (struct host_directory){
        .base = {.create = create_named, .seal = seal, .adopt = adopt_by_link},
        .directory = directory,
    };
}

static int32_t create_nameless(struct layer_directory *layers, struct layer *layer,
                               thaw_error *error)
{
    return store_scratch_file(((struct host_directory *)layers)->store, &layer->fd, error);
}

static bool adopt_as_it_is(struct layer_directory *layers, const struct layer *layer)
{
    (void)layers;
    (void)layer;
    return true;
}

struct host_directory scratch_layers(const thaw_store *store)
{
    return (struct host_directory){
        .base = {.create = create_nameless, .seal = seal, .adopt = adopt_as_it_is},
        .directory = -1,
        .store = store,
    };
}
