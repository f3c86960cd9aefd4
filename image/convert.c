/* The steps of a job, for each kind of source. */
#include <string.h>

#include "image/ext4.h"
#include "image/layout.h"
#include "image/root.h"
#include "image/unpack.h"

#define WARM_LABEL "thaw.warm"

static int32_t apply_layer(const struct layout *layout, struct tree *tree, const json_t *descriptor,
                           const char *digest, thaw_error *error)
{
    struct blob blob = {.fd = -1};
    if (strstr(text_at(descriptor, "mediaType"), "+encrypted"))
        return fail(error, THAW_E_UNSUPPORTED, "it is encrypted");
    int32_t status = layout_follow(layout, descriptor, &blob, error);
    if (status == THAW_OK)
        status = unpack_archive(layout->job, tree, blob, digest ? digest : "", error);
    close_fd(&blob.fd);
    return status;
}

static int32_t apply_layers(const struct layout *layout, struct tree *tree,
                            const struct chosen_image *image, thaw_error *error)
{
    const json_t *rootfs = json_object_get(image->config, "rootfs");
    const json_t *digests = json_object_get(rootfs, "diff_ids");
    size_t count = json_array_size(image->layers);
    if (json_object_get(rootfs, "type") && strcmp(text_at(rootfs, "type"), "layers") != 0)
        return fail(error, THAW_E_UNSUPPORTED, "its rootfs.type is '%.100s', and not 'layers'",
                    text_at(rootfs, "type"));
    if (json_array_size(digests) != count)
        return fail(error, THAW_E_CORRUPT, "its manifest has %zu layers, and its configuration %zu",
                    count, json_array_size(digests));
    for (size_t i = 0; i < count; i++) {
        job_begin(layout->job, "unpacking layer %zu of %zu", i + 1, count);
        int32_t status = apply_layer(layout, tree, json_array_get(image->layers, i),
                                     json_string_value(json_array_get(digests, i)), error);
        TRY(error_prefix(error, status, "layer %zu", i + 1));
    }
    return THAW_OK;
}

static int32_t report_setting(struct job *job, enum image_report_type type, const char *text,
                              thaw_error *error)
{
    if (strlen(text) >= IMAGE_TEXT_SIZE)
        return fail(error, THAW_E_LIMIT, "its setting '%.40s...' is longer than %llu KiB", text,
                    IMAGE_TEXT_SIZE / KIB);
    if (*text || type == IMAGE_WARM)
        job->report(type, text);
    return THAW_OK;
}

static int32_t make_workdir(struct tree *tree, const char *path, thaw_error *error)
{
    return error_prefix(error, tree_make_directory(tree, path, error),
                        "the working directory %.200s", path);
}

static int32_t finish(struct job *job, struct tree *tree, thaw_error *error)
{
    TRY(make_workdir(tree, job->request.workdir, error));
    return ext4_write(job, tree, error);
}

/* A user that was passed over for its type, or cut short, could leave commands running as root. */
static int32_t check_setting(const json_t *value, const char *name, json_type type,
                             thaw_error *error)
{
    static const char *const type_names[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "an array", [JSON_STRING] = "a string"};
    if (value && !json_is_null(value) && json_typeof(value) != type)
        return fail(error, THAW_E_CORRUPT, "its configuration's %s is not %s", name,
                    type_names[type]);
    if (json_is_string(value) && strlen(json_string_value(value)) != json_string_length(value))
        return fail(error, THAW_E_CORRUPT, "its configuration's %s holds a NUL character", name);
    return THAW_OK;
}

/* As a Dockerfile's CMD: a JSON array of strings is an argv, and other text is for the shell. */
static int32_t report_warm_command(struct job *job, const json_t *labels, thaw_error *error)
{
    const char *text = text_at(labels, WARM_LABEL);
    TRY(check_setting(json_object_get(labels, WARM_LABEL), "label " WARM_LABEL, JSON_STRING,
                      error));
    json_auto_t *words = json_loads(text, 0, NULL);
    if (*text && !json_is_array(words)) {
        json_decref(words);
        words = json_pack("[sss]", "/bin/sh", "-c", text);
    }
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        if (!word)
            return fail_invalid(error, "the array in its label %s may hold only strings",
                                WARM_LABEL);
        TRY(report_setting(job, IMAGE_WARM, word, error));
    }
    return THAW_OK;
}

static int32_t apply_settings(struct job *job, struct tree *tree, const json_t *settings,
                              thaw_error *error)
{
    const json_t *variables = json_object_get(settings, "Env");
    TRY(check_setting(settings, "config", JSON_OBJECT, error));
    TRY(check_setting(variables, "Env", JSON_ARRAY, error));
    TRY(check_setting(json_object_get(settings, "User"), "User", JSON_STRING, error));
    TRY(check_setting(json_object_get(settings, "WorkingDir"), "WorkingDir", JSON_STRING, error));
    for (size_t i = 0; i < json_array_size(variables); i++) {
        const json_t *variable = json_array_get(variables, i);
        const char *pair = json_string_value(variable);
        TRY(check_setting(variable, "Env entry", JSON_STRING, error));
        /* Docker records a variable that was unset as its name alone. */
        if (pair && pair[0] != '=' && strchr(pair, '='))
            TRY(report_setting(job, IMAGE_ENV, pair, error));
    }
    const char *workdir = text_at(settings, "WorkingDir");
    TRY(report_setting(job, IMAGE_USER, text_at(settings, "User"), error));
    TRY(report_setting(job, IMAGE_WORKDIR, workdir, error));
    TRY(report_warm_command(job, json_object_get(settings, "Labels"), error));
    return make_workdir(tree, workdir, error);
}

static int32_t convert_layout(const struct layout *layout, thaw_error *error)
{
    AUTO_CLOSE_TREE struct tree tree;
    struct chosen_image image = {0};
    tree_open(&tree);
    int32_t status = layout_choose(layout, &image, error);
    if (status == THAW_OK)
        status = apply_layers(layout, &tree, &image, error);
    if (status == THAW_OK)
        status = apply_settings(layout->job, &tree, json_object_get(image.config, "config"), error);
    json_decref(image.config);
    json_decref(image.layers);
    return status == THAW_OK ? finish(layout->job, &tree, error) : status;
}

static int32_t convert_root(struct job *job, struct tree *tree, thaw_error *error)
{
    if (*job->request.tag)
        return fail_invalid(error, "it is a root file system, which has no tags");
    TRY(root_check(job, tree, error));
    return finish(job, tree, error);
}

int32_t job_run(struct job *job, thaw_error *error)
{
    if (job->request.kind == IMAGE_FROM_LAYOUT)
        return convert_layout(&(struct layout){.job = job}, error);

    AUTO_CLOSE_TREE struct tree tree;
    tree_open(&tree);
    if (job->request.kind == IMAGE_FROM_TREE) {
        job_begin(job, "reading the directory");
        TRY(unpack_working_directory(job, &tree, error));
        return convert_root(job, &tree, error);
    }

    /* Only its content tells what an archive is, and a pipe can be read but once. */
    struct blob source = {.fd = job->fds[IMAGE_SOURCE_FD], .length = BLOB_UNTIL_END};
    struct layout layout = {.job = job, .archive = &tree};
    job_begin(job, "reading the archive");
    TRY(unpack_archive(job, &tree, source, NULL, error));
    if (!layout_holds_images(&layout))
        return convert_root(job, &tree, error);
    job->unpacked_bytes = 0;
    return convert_layout(&layout, error);
}
