/* The two places for layers: a snapshot's directory, and nameless files that go with their users.
 */
#ifndef LIB_STORE_LAYER_DIRECTORY_H
#define LIB_STORE_LAYER_DIRECTORY_H

#include "base/files.h"
#include "snapshot/commit.h"

/* Gives an open file another name, or sets errno. */
bool link_open_file(int fd, int directory, const char *name);

struct host_directory {
    struct layer_directory base;
    int directory;
    const thaw_store *store;
};

/* Shares layers as hard links, so the file system counts their users. */
struct host_directory layers_in(int directory);
struct host_directory scratch_layers(const thaw_store *store);

#endif
