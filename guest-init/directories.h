/* Makes and removes whole paths. Both set errno on failure. */
#ifndef GUEST_INIT_DIRECTORIES_H
#define GUEST_INIT_DIRECTORIES_H

#include <limits.h>
#include <stdbool.h>

#define DIRECTORY_MODE 0755

/* After a failure, `parent` holds the one that could not be made. */
bool make_parent_directories(const char *path, char parent[PATH_MAX]);

/* Follows no link. */
bool remove_recursively(const char *path);

#endif
