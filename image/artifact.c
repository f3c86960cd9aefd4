#include "image/artifact.h"

#include <fnmatch.h>
#include <string.h>

#include "image/layout.h"

static const char *const manifest_types[] = {
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    NULL,
};

static const char *const config_types[] = {
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    "application/octet-stream", /* as Docker once pushed them */
    NULL,
};

/* A type that is not stated may be any. */
static bool may_be(const json_t *descriptor, const char *const *types)
{
    const char *type = text_at(descriptor, "mediaType");
    for (; *types; types++) {
        if (strcmp(type, *types) == 0)
            return true;
    }
    return !*type;
}

bool entry_is_artifact(const json_t *entry)
{
    const json_t *annotations = json_object_get(entry, "annotations");
    return !may_be(entry, manifest_types) ||
           json_object_get(annotations, "io.containerd.manifest.subject") ||
           strcmp(text_at(annotations, "vnd.docker.reference.type"), "attestation-manifest") == 0;
}

bool manifest_is_artifact(const json_t *config, const json_t *layers)
{
    /* Signatures and attestations pose as images whose layers are documents. */
    const char *first_type = text_at(json_array_get(layers, 0), "mediaType");
    return !may_be(config, config_types) || fnmatch("*+json", first_type, 0) == 0;
}
