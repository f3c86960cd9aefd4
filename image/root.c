#include "image/root.h"

#include <fnmatch.h>
#include <stdio.h>

/* Where an OCI runtime bundle and an LXC image keep theirs. */
#define BUNDLE_ROOT "rootfs"

/* A `folder` is a name in the tree's root, or "" for the root itself. */

static bool holds(struct tree *tree, const char *folder, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return tree_find(tree, path, false) != NULL;
}

/* A project may have a bin, an etc or a lib of its own, but not these. */
static bool holds_system(struct tree *tree, const char *folder)
{
    static const char *const signs[] = {"bin/sh", "usr/bin", "etc/passwd", "etc/os-release"};
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        if (holds(tree, folder, signs[i]))
            return true;
    }
    return false;
}

static bool is_build_file(const char *name)
{
    static const char *const patterns[] = {"Dockerfile",    "Dockerfile.*",    "*.Dockerfile",
                                           "Containerfile", "Containerfile.*", "*compose.y*ml"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        if (fnmatch(patterns[i], name, FNM_CASEFOLD) == 0)
            return true;
    }
    return false;
}

static int32_t refuse_project(const struct node *directory, thaw_error *error)
{
    AUTO_FREE struct name **names = tree_list(directory);
    for (size_t i = 0; names[i]; i++) {
        if (is_build_file(names[i]->text))
            return fail_invalid(error,
                                "it is a project with a %s, and not a root file system; to build "
                                "it, give its folder and --dockerfile FILE",
                                names[i]->text);
    }
    return THAW_OK;
}

static int32_t refuse_wrapped(struct tree *tree, const char *folder, thaw_error *error)
{
    bool holds_image = holds(tree, folder, "oci-layout") || (holds(tree, folder, "manifest.json") &&
                                                             holds(tree, folder, "repositories"));
    if (!holds_image && !holds_system(tree, folder))
        return THAW_OK;
    return fail_invalid(
        error, "its %s is inside the folder '%s'; give that folder, or a tar of what it holds",
        holds_image ? "image" : "root file system", folder);
}

static bool holds_program(const struct tree *tree)
{
    for (const struct node *node = tree->newest; node; node = node->older) {
        if (S_ISREG(node->is.mode) && node->is.mode & (S_IXUSR | S_IXGRP | S_IXOTH))
            return true;
    }
    return false;
}

static int32_t refuse_other_trees(struct tree *tree, thaw_error *error)
{
    TRY(refuse_project(tree->root, error));
    if (tree->root->name_count > 1)
        return refuse_wrapped(tree, BUNDLE_ROOT, error);
    /* A tar is often made of a folder, and not of what it holds. */
    AUTO_FREE struct name **only = tree_list(tree->root);
    TRY(refuse_wrapped(tree, only[0]->text, error));
    return refuse_project(only[0]->node, error);
}

int32_t root_check(struct job *job, struct tree *tree, thaw_error *error)
{
    if (tree->root->name_count == 0)
        return fail_invalid(error, "it is empty");
    if (!holds_system(tree, ""))
        TRY(refuse_other_trees(tree, error));
    /* No error, since a sandbox may be given its programs later. */
    if (!holds_program(tree))
        job->report(IMAGE_PROGRESS, "it holds no program, so it may not be a root file system");
    return THAW_OK;
}
