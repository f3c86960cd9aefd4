/* The archives that a template's COPY steps upload. They are only ever unpacked in a guest. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/io.h"
#include "base/string_list.h"
#include "tools/server/build.h"
#include "tools/server/request.h"

#define KEPT_SECONDS (24L * 60 * 60)

struct archive {
    int fd;
    char *draft;
};

static char *folder_path(void)
{
    return formatted("%s/files", server.folder);
}

int32_t build_archive_path(const char *files_hash, char **path, thaw_error *error)
{
    size_t length = strspn(files_hash, "0123456789abcdef");
    if (length == 0 || length > DIGEST_LENGTH || files_hash[length])
        return fail_invalid(error, "the hash of a step's files must be hexadecimal");
    AUTO_FREE char *folder = folder_path();
    *path = join_path(folder, files_hash);
    return THAW_OK;
}

static void remove_unused(void)
{
    AUTO_FREE char *folder = folder_path();
    AUTO_STRINGS char **names = list_directory(AT_FDCWD, folder);
    for (char **name = names; name && *name; name++) {
        struct stat status;
        AUTO_FREE char *path = join_path(folder, *name);
        if (stat(path, &status) == 0 && wall_ms() / MS_PER_SECOND - status.st_mtime > KEPT_SECONDS)
            unlink(path);
    }
}

int32_t offer_upload(struct request *request, thaw_error *error)
{
    AUTO_FREE char *path = NULL;
    TRY(build_archive_path(request->segment, &path, error));
    bool is_present = utimensat(AT_FDCWD, path, NULL, 0) == 0;
    remove_unused();
    /* A proxy in front may have ended TLS. */
    AUTO_FREE char *url = formatted("%s://%s/template-files/%s?signature=%s",
                                    request_header(request, "X-Forwarded-Proto") ?: http_scheme(),
                                    request_header(request, "Host") ?: server.domain,
                                    request->segment, upload_signature(request->segment).text);
    request->reply = json_pack("{s:b, s:o}", "present", is_present, "url", json_from_text(url));
    return THAW_OK;
}

static void free_archive(struct request *request)
{
    struct archive *archive = request->state;
    close_fd(&archive->fd);
    unlink(archive->draft);
    free(archive->draft);
    free(archive);
}

int32_t receive_build_upload(struct request *request, const char *bytes, size_t length,
                             thaw_error *error)
{
    struct archive *archive = request->state;
    if (!archive) {
        AUTO_FREE char *folder = folder_path();
        TRY(make_directories(folder, error));
        archive = request->state = allocate(sizeof *archive);
        archive->draft = join_path(folder, "draft-XXXXXX");
        archive->fd = mkostemp(archive->draft, O_CLOEXEC);
        request->release = free_archive;
    }
    if (archive->fd < 0 || !io_write_at(archive->fd, bytes, length, request->received - length))
        return fail_errno(error, "cannot store the upload");
    return THAW_OK;
}

int32_t finish_build_upload(struct request *request, thaw_error *error)
{
    AUTO_FREE char *path = NULL;
    TRY(build_archive_path(request->segment, &path, error));
    TRY(receive_build_upload(request, "", 0, error));
    const struct archive *archive = request->state;
    if (fsync(archive->fd) != 0 || rename(archive->draft, path) != 0)
        return fail_errno(error, "cannot store the upload");
    return THAW_OK;
}
