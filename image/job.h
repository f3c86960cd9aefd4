/*
 * One conversion of an image into an ext4 file system. Layers are applied to a tree in memory,
 * while their files' contents go to a spool, so no name in an image ever reaches the host's kernel.
 */
#ifndef IMAGE_JOB_H
#define IMAGE_JOB_H

#include "base/error.h"
#include "base/memory.h"
#include "wire/image.h"

#define IMAGE_BLOCK 4096ULL

struct job {
    struct image_request request;
    int fds[IMAGE_FD_COUNT];
    void (*report)(enum image_report_type type, const char *text);
    int (*open_member)(const char *path); /* of a layout; -1 sets errno */
    void (*await_source)(int fd);

    uint64_t spool_end;
    uint64_t unpacked_bytes; /* what counts against the limit */
    int64_t next_progress_ns;
    char activity[64];
};

/* convert.c */
int32_t job_run(struct job *job, thaw_error *error);

/* Says what the job does now. job_tick repeats that with a figure while it takes long. */
__attribute__((format(printf, 2, 3))) void job_begin(struct job *job, const char *format, ...);
void job_tick(struct job *job, uint64_t done_bytes);

int32_t job_charge(struct job *job, uint64_t bytes, thaw_error *error);
int32_t job_fail_too_large(const struct job *job, thaw_error *error);

#endif
