/* Checks a Dockerfile and its context on the host. Only the builder interprets them. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/string_list.h"
#include "base/utf8.h"
#include "lib/images/build.h"

#define TEXT_MAX MIB
#define WORD_SEPARATORS " \t=,\"'"

static bool is_comment(const char *line)
{
    return line[strspn(line, " \t")] == '#';
}

static bool is_utf8(const char *text)
{
    for (size_t left = strlen(text); left > 0;) {
        struct utf8_character character = utf8_decode(text, left);
        if (!character.is_valid)
            return false;
        text += character.length;
        left -= character.length;
    }
    return true;
}

/* Buildah would take a byte order mark or a carriage return for a part of a pattern. */
static int32_t add_lines(struct buffer *lines, char *text, const char *what, thaw_error *error)
{
    const char *line_end = strchr(text, '\n') ? "\n" : "\r";
    char *rest = text + utf8_bom_length(text, strlen(text));
    for (size_t number = 1; rest; number++) {
        const char *line = strsep(&rest, line_end);
        size_t length = strlen(line);
        if (!is_comment(line) && !is_utf8(line))
            return fail_invalid(error, "line %zu of the %s is not UTF-8; save it as that", number,
                                what);
        buffer_add(lines, line, length > 0 && line[length - 1] == '\r' ? length - 1 : length);
        buffer_add_text(lines, "\n");
    }
    return lines->failed ? fail_no_memory(error) : THAW_OK;
}

static int32_t read_lines(const char *path, const char *what, struct buffer *lines,
                          thaw_error *error)
{
    struct stat status;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) != 0)
        return fail_errno(error, "cannot read the %s '%.200s'", what, path);
    size_t size = (size_t)status.st_size;
    if (!S_ISREG(status.st_mode))
        return fail_invalid(error, "the %s is not a regular file", what);
    if (size > TEXT_MAX)
        return fail(error, THAW_E_LIMIT, "the %s is larger than %llu MiB", what, TEXT_MAX / MIB);
    AUTO_FREE char *text = calloc(size + 1, 1);
    if (!text || !io_read_at(fd, text, size, 0))
        return fail_errno(error, "cannot read the %s '%.200s'", what, path);
    if (strlen(text) < size)
        return fail_invalid(error, "the %s holds a NUL byte, as UTF-16 does; save it as UTF-8",
                            what);
    return add_lines(lines, text, what, error);
}

/* Nobody has named this file, so a stranger's project must not send any other to the builder. */
static int32_t check_link(const struct project *project, const char *path, thaw_error *error)
{
    struct stat status;
    path_t target, inside;
    if (lstat(path, &status) != 0 || !S_ISLNK(status.st_mode))
        return THAW_OK;
    if (realpath(path, target) && starts_with(target, path_format(inside, "%s/", project->context)))
        return THAW_OK;
    return fail_invalid(error, "the ignore file '%.200s' is a link that leaves the context", path);
}

/* The first that exists, as under Docker, and then under Podman. */
static int32_t read_ignore_file(struct project *project, thaw_error *error)
{
    path_t places[3];
    path_format(places[0], "%s.dockerignore", project->options->dockerfile);
    path_format(places[1], "%s/.dockerignore", project->context);
    path_format(places[2], "%s/.containerignore", project->context);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (access(places[i], F_OK) != 0)
            continue;
        TRY(check_link(project, places[i], error));
        return read_lines(places[i], "ignore file", &project->ignore_patterns, error);
    }
    return THAW_OK;
}

static int32_t note_stored_image(struct project *project, thaw_store *store, const char *name,
                                 bool is_required, thaw_error *error)
{
    thaw_entry entry = {.size = sizeof entry};
    if (is_required && strchr(name, '$'))
        return fail_invalid(error,
                            "'" STORED_PREFIX "%.200s' has a variable in its name; put all of it "
                            "into one, as in ARG BASE=" STORED_PREFIX "NAME",
                            name);
    if (thaw_store_stat(store, name, &entry, NULL) != THAW_OK || entry.kind != THAW_KIND_IMAGE) {
        return is_required ? fail(error, THAW_E_NOT_FOUND, "the store has no image '%.200s'", name)
                           : THAW_OK;
    }
    size_t count = 0;
    for (; project->stored_images && project->stored_images[count]; count++) {
        if (strcmp(project->stored_images[count], name) == 0)
            return THAW_OK;
    }
    if (count == THAW_EXTRA_DISKS_MAX)
        return fail(error, THAW_E_LIMIT, "it names more than %d stored images",
                    THAW_EXTRA_DISKS_MAX);
    return strings_add(&project->stored_images, name) ? THAW_OK : fail_no_memory(error);
}

/* Any word may turn out to name an image, and one too many only costs time. Cuts up `line`. */
static int32_t find_stored_images(struct project *project, thaw_store *store, char *line,
                                  thaw_error *error)
{
    char *rest;
    char *word = strtok_r(line, WORD_SEPARATORS, &rest);
    if (!word || word[0] == '#')
        return THAW_OK;
    bool is_from = strcasecmp(word, "FROM") == 0;
    for (; word; word = strtok_r(NULL, WORD_SEPARATORS, &rest)) {
        if (starts_with(word, STORED_PREFIX))
            TRY(note_stored_image(project, store, word + strlen(STORED_PREFIX), is_from, error));
    }
    return THAW_OK;
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not model cleanup attributes */
static int32_t read_dockerfile(struct project *project, thaw_store *store, thaw_error *error)
{
    TRY(read_lines(project->options->dockerfile, "Dockerfile", &project->dockerfile, error));
    AUTO_FREE char *copy = strdup(buffer_text(&project->dockerfile));
    if (!copy)
        return fail_no_memory(error);
    if (copy[strspn(copy, " \t\n")] == '\0')
        return fail_invalid(error, "the Dockerfile is empty");
    for (char *rest = copy; rest;)
        TRY(find_stored_images(project, store, strsep(&rest, "\n"), error));
    return THAW_OK;
}

static int32_t read_argument(struct project *project, thaw_store *store, const char *argument,
                             thaw_error *error)
{
    if (argument[0] == '=' || !strchr(argument, '='))
        return fail_invalid(error, "the build argument '%.200s' is not NAME=value", argument);
    AUTO_FREE char *copy = strdup(argument);
    return copy ? find_stored_images(project, store, copy, error) : fail_no_memory(error);
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */

int32_t project_open(struct project *project, thaw_store *store, const thaw_image_options *options,
                     const char *context, thaw_error *error)
{
    struct stat status;
    project->options = options;
    if (!context)
        return fail_invalid(error, "it needs a folder as its context");
    if (!realpath(context, project->context) || stat(project->context, &status) != 0)
        return fail_errno(error, "cannot read the context '%.200s'", context);
    if (!S_ISDIR(status.st_mode))
        return fail_invalid(error, "the context '%.200s' is not a directory", context);
    TRY(read_dockerfile(project, store, error));
    for (size_t i = 0; options->build_args && options->build_args[i]; i++)
        TRY(read_argument(project, store, options->build_args[i], error));
    return read_ignore_file(project, error);
}

void project_close(struct project *project)
{
    buffer_free(&project->dockerfile);
    buffer_free(&project->ignore_patterns);
    strings_free(TAKE_POINTER(project->stored_images));
}
