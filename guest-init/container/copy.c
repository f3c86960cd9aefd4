/* Fills a tmpfs with what it hides. Special files are left out. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "guest-init/container/steps.h"

bool copy_bytes(int from, int to)
{
    ssize_t count;
    while ((count = sendfile(to, from, NULL, MIB)) > 0)
        continue;
    return count == 0;
}

static bool copy_file_or_directory(int from, int to, const char *name, mode_t mode)
{
    AUTO_CLOSE int original = openat(from, name, O_RDONLY | O_CLOEXEC);
    if (original < 0 || (S_ISDIR(mode) && mkdirat(to, name, S_IRWXU) < 0))
        return false;
    AUTO_CLOSE int copy =
        openat(to, name, O_CLOEXEC | (S_ISDIR(mode) ? O_DIRECTORY : O_WRONLY | O_CREAT), S_IRWXU);
    return copy >= 0 && (S_ISDIR(mode) ? copy_content : copy_bytes)(original, copy);
}

static bool copy_entry(int from, int to, const char *name)
{
    struct stat status;
    char target[PATH_MAX] = "";
    if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    mode_t mode = status.st_mode;
    if (!S_ISLNK(mode) && !S_ISDIR(mode) && !S_ISREG(mode))
        return true;
    bool is_made = S_ISLNK(mode) ? readlinkat(from, name, target, sizeof target - 1) > 0 &&
                                       symlinkat(target, to, name) == 0
                                 : copy_file_or_directory(from, to, name, mode);
    return is_made && fchownat(to, name, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW) == 0 &&
           (S_ISLNK(mode) || fchmodat(to, name, mode & ~S_IFMT, 0) == 0);
}

bool copy_content(int from, int to)
{
    DIR *listing = fdopendir(fcntl(from, F_DUPFD_CLOEXEC, 0));
    bool is_copied = listing != NULL;
    for (const struct dirent *entry; is_copied && (entry = readdir(listing));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            is_copied = copy_entry(from, to, entry->d_name);
    }
    if (listing)
        closedir(listing);
    return is_copied;
}
