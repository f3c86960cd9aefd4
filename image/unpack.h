/* Puts the entries of an archive or a directory into a tree, and their contents into the spool. */
#ifndef IMAGE_UNPACK_H
#define IMAGE_UNPACK_H

#include <archive.h>
#include <archive_entry.h>

#include "image/blob.h"
#include "image/tree.h"

/* With `layer_digest`, that of the decompressed bytes, it is a layer and may have whiteouts. */
int32_t unpack_archive(struct job *job, struct tree *tree, struct blob blob,
                       const char *layer_digest, thaw_error *error);

int32_t unpack_working_directory(struct job *job, struct tree *tree, thaw_error *error);

/* attributes.c. The entry's extended attributes, its access control lists among them. */
struct attribute *attributes_of(struct job *job, struct tree *tree, struct archive_entry *entry);

#endif
