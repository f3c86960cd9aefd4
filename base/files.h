/* Paths and directories on the host. */
#ifndef BASE_FILES_H
#define BASE_FILES_H

#include <limits.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"

typedef char path_t[PATH_MAX];

/* A path that is too long becomes empty, which no call accepts. Returns `path`. */
__attribute__((format(printf, 2, 3))) char *path_format(path_t path, const char *format, ...);

/* Makes the directory and its parents, for the owner alone. */
int32_t make_directories(const char *path, thaw_error *error);

/* Removes as much as it can, and follows no link. */
void remove_tree(int parent, const char *name);

/* The names in a directory, sorted, as a list of strings. NULL if there are none. */
char **list_directory(int parent, const char *name);

/* Reads the start of a small file as a string. */
bool read_text(const char *path, char *text, size_t capacity);

/* What follows `key` on the first line that starts with it, or NULL. The caller frees that. */
char *read_field(const char *path, const char *key);

/* The same as a number, or -1. */
double read_number(const char *path, const char *key);

/* The room that a file takes on its disk, which its holes do not. */
uint64_t allocated_bytes(const struct stat *status);

/* Whether `path` still names the open file. */
bool is_same_file(int fd, const char *path);
bool are_same_file(int one, int other);

uint64_t random_id(void);

/* A thousand sandboxes or clients need more descriptors than the usual soft limit. */
void raise_descriptor_limit(void);

/* Otherwise the first files that we open would be taken for stdin, stdout or stderr. */
void occupy_standard_descriptors(void);

#endif
