#include "lib/store/stamp.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "base/string_list.h"

#define RECORD_PREFIX "install-"
#define READ_SIZE (32 * KIB)

/* Stored as "VERSION STAMP FOLDER", in the file "install-KIND-" and a checksum of the folder. */
struct record {
    uint32_t version; /* of the sizes and times of the inputs */
    uint32_t stamp;   /* of their contents */
    path_t support;
};

static bool read_record(const char *path, struct record *record)
{
    path_t text;
    char *rest;
    if (!read_text(path, text, sizeof text))
        return false;
    record->version = (uint32_t)strtoul(text, &rest, HEXADECIMAL);
    record->stamp = (uint32_t)strtoul(rest, &rest, HEXADECIMAL);
    if (*rest != ' ')
        return false;
    path_format(record->support, "%s", rest + 1);
    return true;
}

/* These are the same in the lab as on its host, which an inode's number is not. */
static int32_t add_version(const char *path, uint32_t *version, thaw_error *error)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return fail_errno(error, "thaw is not fully built or installed: %s", path);
    int64_t identity[] = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    *version = (uint32_t)crc32(*version, (const Bytef *)identity, sizeof identity);
    return THAW_OK;
}

static int32_t add_contents(const char *path, uint32_t *stamp, thaw_error *error)
{
    uint8_t buffer[READ_SIZE];
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = -1;
    while (fd >= 0 && (length = TEMP_FAILURE_RETRY(read(fd, buffer, READ_SIZE))) > 0)
        *stamp = (uint32_t)crc32(*stamp, buffer, (uInt)length);
    return length == 0 ? THAW_OK : fail_errno(error, "cannot read %s", path);
}

static void spare(char **keys, const char *kind, uint32_t stamp)
{
    path_t prefix;
    strings_drop(keys, path_format(prefix, "%s-%08x-", kind, stamp));
}

/* The keys are listed first: an install writes its record before it makes any. */
static void discard_outdated(const thaw_store *store, const char *folder, const char *kind,
                             uint32_t own_stamp)
{
    path_t path;
    path_t prefix;
    char **keys = list_directory(AT_FDCWD, folder);
    char **files = list_directory(AT_FDCWD, folder);
    path_format(prefix, RECORD_PREFIX "%s-", kind);
    spare(keys, kind, own_stamp);
    for (size_t i = 0; files && files[i]; i++) {
        struct record record;
        if (!starts_with(files[i], prefix) ||
            !read_record(path_format(path, "%s/%s", folder, files[i]), &record))
            continue;
        if (access(record.support, F_OK) != 0 && errno == ENOENT)
            unlink(path);
        else
            spare(keys, kind, record.stamp);
    }
    for (size_t i = 0; files && keys && keys[i]; i++) {
        if (starts_with(keys[i], kind))
            store_discard(store, path_format(path, "%s/%s", folder, keys[i]), NULL);
    }
    strings_free(keys);
    strings_free(files);
}

int32_t stamp_inputs(const thaw_store *store, const char *name, const char *kind,
                     const char *const *inputs, uint32_t *stamp, thaw_error *error)
{
    path_t folder;
    path_t path;
    path_t text;
    struct record record;
    uint32_t version = *stamp;
    for (size_t i = 0; inputs[i]; i++)
        TRY(add_version(inputs[i], &version, error));
    uint32_t install = (uint32_t)crc32_z(0, (const Bytef *)store->support, strlen(store->support));
    path_format(folder, "%s/templates/%s", store->path, name);
    path_format(path, "%s/" RECORD_PREFIX "%s-%08x", folder, kind, install);
    if (read_record(path, &record) && record.version == version) {
        *stamp = record.stamp;
        return THAW_OK;
    }

    for (size_t i = 0; inputs[i]; i++)
        TRY(add_contents(inputs[i], stamp, error));
    TRY(make_directories(folder, error));
    path_format(text, "%08x %08x %s", version, *stamp, store->support);
    store_write_hint(path, text, strlen(text));
    discard_outdated(store, folder, kind, *stamp);
    return THAW_OK;
}
