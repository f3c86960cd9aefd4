/* Tells images from what else an index may list: attestations, signatures, charts and the like. */
#ifndef IMAGE_ARTIFACT_H
#define IMAGE_ARTIFACT_H

#include <jansson.h>
#include <stdbool.h>

/* By an index's entry alone, since an artifact's blobs may be missing. */
bool entry_is_artifact(const json_t *entry);

/* By a manifest's descriptors, since an artifact's configuration need not be JSON. */
bool manifest_is_artifact(const json_t *config, const json_t *layers);

#endif
