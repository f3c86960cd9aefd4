#include "image/job.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"

#define PROGRESS_INTERVAL_NS (2 * NS_PER_SECOND)

void job_begin(struct job *job, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(job->activity, sizeof job->activity, format, arguments);
    va_end(arguments);
    job->next_progress_ns = clock_now_ns() + PROGRESS_INTERVAL_NS;
    job->report(IMAGE_PROGRESS, job->activity);
}

void job_tick(struct job *job, uint64_t done_bytes)
{
    char text[2 * sizeof job->activity];
    if (clock_now_ns() < job->next_progress_ns)
        return;
    job->next_progress_ns = clock_now_ns() + PROGRESS_INTERVAL_NS;
    snprintf(text, sizeof text, "%s: %llu MiB so far", job->activity, done_bytes / MIB);
    job->report(IMAGE_PROGRESS, text);
}

int32_t job_fail_too_large(const struct job *job, thaw_error *error)
{
    return fail(error, THAW_E_LIMIT, "it unpacks to more than the size limit of %g MiB",
                (double)job->request.max_bytes / MIB);
}

int32_t job_charge(struct job *job, uint64_t bytes, thaw_error *error)
{
    if (!range_fits(job->unpacked_bytes, bytes, job->request.max_bytes))
        return job_fail_too_large(job, error);
    job->unpacked_bytes += bytes;
    return THAW_OK;
}
