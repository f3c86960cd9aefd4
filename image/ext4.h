/* Writes a tree as an ext4 file system that is little larger than its files. */
#ifndef IMAGE_EXT4_H
#define IMAGE_EXT4_H

#include <sys/types.h>

#include <ext2fs/ext2fs.h>

#include "image/tree.h"

int32_t ext4_write(struct job *job, struct tree *tree, thaw_error *error);

/* ext4_format.c. An empty file system in `fd`, with no root yet, and with room for so much. */
errcode_t ext4_format(int fd, uint64_t data_blocks, uint32_t inodes, ext2_filsys *fs);

#endif
