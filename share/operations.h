/* The FUSE operations. Each returns 0 or an errno value, and adds its answer to server->reply. */
#ifndef SHARE_OPERATIONS_H
#define SHARE_OPERATIONS_H

#include "share/files.h"

/* Returns from the caller if a call yields an errno value. */
#define TRY_ERRNO(call)                                                                            \
    do {                                                                                           \
        int try_failure = (call);                                                                  \
        if (try_failure)                                                                           \
            return try_failure;                                                                    \
    } while (0)

/* For a system call. */
#define TRY_SYSTEM(call) TRY_ERRNO((call) < 0 ? errno : 0)

/* A request that has been taken apart and checked. */
struct request {
    struct node *node;
    uint32_t uid; /* of the guest's process */
    uint32_t gid;
    union {
        struct fuse_access_in access;
        struct fuse_batch_forget_in batch_forget;
        struct fuse_create_in create;
        struct fuse_fallocate_in fallocate;
        struct fuse_forget_in forget;
        struct fuse_fsync_in fsync;
        struct fuse_init_in init;
        struct fuse_link_in link;
        struct fuse_mkdir_in mkdir;
        struct fuse_mknod_in mknod;
        struct fuse_read_in read;
        struct fuse_rename2_in rename;
        struct fuse_setattr_in setattr;
        struct fuse_write_in write;
    };
    const char *name; /* a plain one */
    const char *new_name;
    const uint8_t *rest;
    size_t rest_length;
};

typedef int operation(struct server *server, const struct request *request);

/* In reading.c. */
operation serve_init, serve_lookup, serve_forget, serve_batch_forget, serve_getattr, serve_access,
    serve_readlink, serve_read, serve_readdirplus, serve_statfs, serve_fsync;

/* In writing.c. */
operation serve_setattr, serve_write, serve_fallocate, serve_create, serve_mknod, serve_mkdir,
    serve_symlink, serve_link, serve_unlink, serve_rmdir, serve_rename;

#endif
