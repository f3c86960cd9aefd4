/* The same kind of file system as the default root's: meta_bg lets guest-init grow it freely. */
#include <stdio.h>
#include <sys/random.h>

#include "image/ext4.h"

#define BLOCK_SIZE_SHIFT 2
#define GROUP_BLOCKS (8 * IMAGE_BLOCK)
#define GROUPS_PER_FLEX_SHIFT 4
#define INODE_SIZE 256
/* Growth keeps a group's number of inodes, so even a tiny image has one for each 16 KiB. */
#define GROUP_INODES_MIN (GROUP_BLOCKS / 4)
#define GROUP_INODES_MAX GROUP_BLOCKS
#define GROUP_OTHER_BLOCKS 16 /* bitmaps, backups, and the extent trees of large files */
#define JOURNAL_BLOCKS (16 * MIB / IMAGE_BLOCK)
/* Also the least that the last group has, since libext2fs drops one that is mostly tables. */
#define SPARE_BLOCKS (16 * MIB / IMAGE_BLOCK)

static void choose_size(struct ext2_super_block *super, uint64_t data_blocks, uint64_t inodes)
{
    uint64_t groups = howmany(inodes, GROUP_INODES_MAX), blocks, group_inodes;
    for (;; groups++) {
        group_inodes = round_up(MAX(GROUP_INODES_MIN, howmany(inodes, groups)), INODE_SIZE);
        blocks = data_blocks + JOURNAL_BLOCKS + SPARE_BLOCKS +
                 groups * (group_inodes * INODE_SIZE / IMAGE_BLOCK + GROUP_OTHER_BLOCKS);
        if (blocks <= groups * GROUP_BLOCKS)
            break;
    }
    ext2fs_blocks_count_set(super, MAX(blocks, (groups - 1) * GROUP_BLOCKS + SPARE_BLOCKS));
    super->s_inodes_count = (uint32_t)(groups * group_inodes);
}

static errcode_t lay_out(ext2_filsys fs)
{
    struct ext2_super_block *super = fs->super;
    if (getentropy(super->s_uuid, sizeof super->s_uuid) != 0 ||
        getentropy(super->s_hash_seed, sizeof super->s_hash_seed) != 0)
        return errno;
    super->s_checksum_type = EXT2_CRC32C_CHKSUM;
    super->s_def_hash_version = EXT2_HASH_HALF_MD4;
    super->s_flags |= EXT2_FLAGS_UNSIGNED_HASH;
    super->s_default_mount_opts = EXT2_DEFM_XATTR_USER | EXT2_DEFM_ACL;
    super->s_max_mnt_count = -1;
    ext2fs_init_csum_seed(fs);

    errcode_t problem = ext2fs_allocate_tables(fs);
    if (problem)
        return problem;
    /* The file is new, so its tables and its journal read as zeros. */
    for (dgrp_t group = 0; group < fs->group_desc_count; group++) {
        ext2fs_bg_flags_set(fs, group, EXT2_BG_INODE_ZEROED);
        ext2fs_group_desc_csum_set(fs, group);
    }
    for (ext2_ino_t reserved = 1; reserved < EXT2_GOOD_OLD_FIRST_INO; reserved++) {
        if (reserved != EXT2_ROOT_INO)
            ext2fs_inode_alloc_stats2(fs, reserved, +1, false);
    }
    return ext2fs_add_journal_inode2(fs, JOURNAL_BLOCKS, 0,
                                     EXT2_MKJOURNAL_LAZYINIT | EXT2_MKJOURNAL_NO_MNT_CHECK);
}

errcode_t ext4_format(int fd, uint64_t data_blocks, uint32_t inodes, ext2_filsys *fs)
{
    struct ext2_super_block wanted = {
        .s_rev_level = EXT2_DYNAMIC_REV,
        .s_log_block_size = BLOCK_SIZE_SHIFT,
        .s_log_groups_per_flex = GROUPS_PER_FLEX_SHIFT,
        .s_inode_size = INODE_SIZE,
        .s_desc_size = EXT2_MIN_DESC_SIZE_64BIT,
        .s_feature_compat = EXT2_FEATURE_COMPAT_DIR_INDEX | EXT2_FEATURE_COMPAT_EXT_ATTR,
        .s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT2_FEATURE_INCOMPAT_META_BG |
                              EXT3_FEATURE_INCOMPAT_EXTENTS | EXT4_FEATURE_INCOMPAT_64BIT |
                              EXT4_FEATURE_INCOMPAT_FLEX_BG,
        .s_feature_ro_compat =
            EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
            EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_DIR_NLINK |
            EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE | EXT4_FEATURE_RO_COMPAT_METADATA_CSUM,
    };
    choose_size(&wanted, data_blocks, inodes);
    if (ftruncate(fd, (off_t)(ext2fs_blocks_count(&wanted) * IMAGE_BLOCK)) != 0)
        return errno;

    /* This manager takes a descriptor's number for a name, and closes it in the end. */
    char name[sizeof "-2147483648"];
    snprintf(name, sizeof name, "%d", dup(fd));
    errcode_t problem = ext2fs_initialize(name, EXT2_FLAG_64BITS, &wanted, unixfd_io_manager, fs);
    return problem ? problem : lay_out(*fs);
}
