/* A file's extended attributes, as "NAME=value" without the prefix that the request names. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/util.h"
#include "guest-init/file_job.h"

/* What ext4 holds for one file. */
#define ATTRIBUTES_SIZE (4 * KIB)

void attributes_replace(struct file_job *job, int fd)
{
    char names[ATTRIBUTES_SIZE];
    const char *prefix = guest_text(&job->request, TAG_ATTRIBUTE_PREFIX);
    if (!prefix)
        return;
    ssize_t length = flistxattr(fd, names, sizeof names);
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
        if (starts_with(names + at, prefix))
            fremovexattr(fd, names + at);
    }
    AUTO_FREE const char **pairs = guest_texts(&job->request, TAG_ATTRIBUTE);
    job_require(job, pairs, "set the attributes of", job->path);
    for (const char **pair = pairs; *pair; pair++) {
        int name_length = (int)strcspn(*pair, "=");
        const char *value = *pair + name_length + ((*pair)[name_length] == '=');
        snprintf(names, sizeof names, "%s%.*s", prefix, name_length, *pair);
        job_require(job, fsetxattr(fd, names, value, strlen(value), 0) == 0,
                    "set the attributes of", job->path);
    }
}

void attributes_describe(struct file_job *job, const char *path)
{
    char names[ATTRIBUTES_SIZE], value[ATTRIBUTES_SIZE], pair[2 * ATTRIBUTES_SIZE];
    const char *prefix = guest_text(&job->request, TAG_ATTRIBUTE_PREFIX);
    ssize_t length = prefix ? listxattr(path, names, sizeof names) : 0;
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
        const char *name = names + at;
        ssize_t size = starts_with(name, prefix) ? getxattr(path, name, value, sizeof value) : -1;
        if (size >= 0 &&
            snprintf(pair, sizeof pair, "%s=%.*s", name + strlen(prefix), (int)size, value) > 0)
            guest_put_text(job->reply, TAG_ATTRIBUTE, pair);
    }
}
