#include "base/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/string_list.h"

char *path_format(path_t path, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(path, PATH_MAX, format, arguments) >= PATH_MAX)
        path[0] = '\0';
    va_end(arguments);
    return path;
}

int32_t make_directories(const char *path, thaw_error *error)
{
    path_t parent;
    if (mkdir(path, S_IRWXU) == 0 || errno == EEXIST)
        return THAW_OK;
    char *slash = strrchr(path_format(parent, "%s", path), '/');
    if (errno == ENOENT && slash && slash != parent) {
        *slash = '\0';
        TRY(make_directories(parent, error));
        if (mkdir(path, S_IRWXU) == 0 || errno == EEXIST)
            return THAW_OK;
    }
    return fail_errno(error, "cannot make the folder %s", path);
}

static int is_named(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_name(const struct dirent **one, const struct dirent **other)
{
    return strcmp((*one)->d_name, (*other)->d_name);
}

char **list_directory(int parent, const char *name)
{
    struct dirent **entries = NULL;
    int count = scandirat(parent, name, &entries, is_named, by_name);
    char **names = NULL;
    for (int i = 0; i < count; i++) {
        strings_add(&names, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return names;
}

void remove_tree(int parent, const char *name)
{
    if (unlinkat(parent, name, 0) == 0)
        return;
    AUTO_CLOSE int directory = openat(parent, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    char **children = directory < 0 ? NULL : list_directory(directory, ".");
    for (size_t i = 0; children && children[i]; i++)
        remove_tree(directory, children[i]);
    strings_free(children);
    unlinkat(parent, name, AT_REMOVEDIR);
}

bool read_text(const char *path, char *text, size_t capacity)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, capacity - 1);
    text[MAX(length, 0)] = '\0';
    return length >= 0;
}

char *read_field(const char *path, const char *key)
{
    char *line = NULL;
    size_t capacity = 0;
    char *found = NULL;
    FILE *file = fopen(path, "re");
    while (file && !found && getline(&line, &capacity, file) >= 0) {
        if (!starts_with(line, key))
            continue;
        const char *value = line + strlen(key) + strspn(line + strlen(key), " \t:");
        found = strndup(value, strcspn(value, "\n"));
    }
    if (file)
        fclose(file);
    free(line);
    return found;
}

double read_number(const char *path, const char *key)
{
    char *text = read_field(path, key);
    double number = text ? strtod(text, NULL) : -1;
    free(text);
    return number;
}

static bool is_open_as(int fd, const struct stat *file)
{
    struct stat opened;
    return fstat(fd, &opened) == 0 && opened.st_dev == file->st_dev &&
           opened.st_ino == file->st_ino;
}

uint64_t allocated_bytes(const struct stat *status)
{
    return (uint64_t)status->st_blocks * S_BLKSIZE;
}

bool is_same_file(int fd, const char *path)
{
    struct stat named;
    return stat(path, &named) == 0 && is_open_as(fd, &named);
}

bool are_same_file(int one, int other)
{
    struct stat file;
    return fstat(other, &file) == 0 && is_open_as(one, &file);
}

uint64_t random_id(void)
{
    uint64_t id;
    if (TEMP_FAILURE_RETRY(getrandom(&id, sizeof id, 0)) != sizeof id)
        id = (uint64_t)clock_now_ns();
    return id;
}

void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

void occupy_standard_descriptors(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    close(fd);
}
