/*
 * What libthaw and thaw-image say to each other. The library sends one request, and the helper
 * sends reports up to an IMAGE_ENDED. Both come from one build, so nothing here is versioned.
 */
#ifndef WIRE_IMAGE_H
#define WIRE_IMAGE_H

#include <limits.h>

#include "base/util.h"

#define IMAGE_HELPER "thaw-image"
#define IMAGE_TAG_SIZE 512
#define IMAGE_TEXT_SIZE (32 * KIB)
#define IMAGE_EXIT_NO_MEMORY 12

enum image_source_kind {
    IMAGE_FROM_ARCHIVE, /* a file or a pipe */
    IMAGE_FROM_LAYOUT,  /* a directory of blobs, which the library opens on request */
    IMAGE_FROM_TREE,    /* a directory that is the root file system */
};

enum image_request_fd {
    IMAGE_SPOOL_FD,
    IMAGE_OUTPUT_FD,
    IMAGE_SOURCE_FD, /* not sent for a layout */
    IMAGE_FD_COUNT
};

struct image_request {
    uint32_t kind;
    uint64_t max_bytes;
    char tag[IMAGE_TAG_SIZE];
    char workdir[PATH_MAX]; /* the caller's, which is made too */
};

enum image_report_type {
    IMAGE_PROGRESS,
    IMAGE_OPEN, /* a layout's file; the answer is an errno, with the descriptor if that is 0 */
    IMAGE_ENV,
    IMAGE_WORKDIR,
    IMAGE_USER,
    IMAGE_WARM, /* the next word of that command */
    IMAGE_ENDED,
};

/* Sent up to the end of its text. */
struct image_report {
    uint32_t type;
    int32_t code; /* of IMAGE_ENDED */
    char text[IMAGE_TEXT_SIZE];
};

#endif
