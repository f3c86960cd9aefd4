/*
 * thaw-image, with digests taken on trust. The input's first byte says what the rest is:
 *
 *     A   an archive
 *     L   a layout, as "PATH|CONTENT|PATH|CONTENT"; a content of "tar" stands for an empty layer
 *     T   changes to a tree, a line each, since few mutations get past a tar header's checksum
 */
#include <string.h>
#include <sys/mman.h>

#include "base/io.h"
#include "image/ext4.h"
#include "tests/support/fuzz.h"

static const char *layout_text;

static void require(bool condition)
{
    if (!condition)
        abort();
}

static int file_with(const void *data, size_t length)
{
    int fd = memfd_create("image", MFD_CLOEXEC);
    require(fd >= 0 && io_write_at(fd, data, length, 0));
    return fd;
}

static void check_report(enum image_report_type type, const char *text)
{
    require(strlen(text) < IMAGE_TEXT_SIZE && (type != IMAGE_ENV || strchr(text, '=')));
}

static int open_member(const char *path)
{
    AUTO_FREE char *copy = allocated(strdup(layout_text));
    for (char *rest = copy; rest;) {
        const char *name = strsep(&rest, "|"), *content = strsep(&rest, "|");
        if (content && strcmp(name, path) == 0)
            return file_with(content, strcmp(content, "tar") == 0 ? 0 : strlen(content));
    }
    errno = ENOENT;
    return -1;
}

/* "d PATH", "f PATH", "s PATH TARGET", "h PATH ORIGINAL", or "-" for the next layer. */
static void change_tree(struct tree *tree, char *line)
{
    const char *kind = strsep(&line, " "), *path = strsep(&line, " ");
    struct node *node = NULL;
    tree->layer += *kind == '-';
    if (!path || tree_apply_whiteout(tree, path))
        return;
    if (*kind == 'h') {
        node = line ? tree_find(tree, line, false) : NULL;
        if (!node || S_ISDIR(node->is.mode))
            return;
    } else {
        require(tree_new_node(tree, &node, NULL) == THAW_OK);
        if (*kind == 's' && line && *line && strlen(line) < PATH_MAX) {
            node->is.mode = S_IFLNK;
            node->target = tree_keep_text(tree, line);
        } else if (*kind != 'd') {
            node->is.mode = S_IFREG;
        }
    }
    tree_put(tree, path, node, NULL);
}

static void build_tree(struct job *job, char *text)
{
    AUTO_CLOSE_TREE struct tree tree;
    tree_open(&tree);
    while (text)
        change_tree(&tree, strsep(&text, "\n"));
    require(ext4_write(job, &tree, NULL) == THAW_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    AUTO_FREE char *text = allocated(strndup((const char *)data + 1, size - 1));
    struct job job = {
        .request = {.kind = data[0] == 'L' ? IMAGE_FROM_LAYOUT : IMAGE_FROM_ARCHIVE,
                    .max_bytes = 4 * MIB},
        .fds = {file_with("", 0), file_with("", 0), file_with(data + 1, size - 1)},
        .report = check_report,
        .open_member = open_member,
    };
    thaw_error error;
    layout_text = text;
    if (data[0] == 'T')
        build_tree(&job, text);
    else
        job_run(&job, &error);
    for (size_t i = 0; i < COUNT_OF(job.fds); i++)
        close(job.fds[i]);
    return 0;
}
