#include "lib/audit.h"

#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN */

struct audit {
    thaw_sandbox *sandbox;
};

struct audit *audit_new(thaw_sandbox *sandbox)
{
    return calloc(1, sizeof(struct audit));
}

void audit_free(struct audit *audit)
{
    free(audit);
}

int32_t audit_check(const thaw_audit_options *options, thaw_error *error)
{
    return options ? fail(error, THAW_E_UNSUPPORTED, "this build has no behaviour log") : THAW_OK;
}

int32_t audit_start(struct audit *audit, const thaw_audit_options *options, thaw_error *error)
{
    return audit_check(options, error);
}

int32_t audit_start_fork(struct audit *audit, struct audit *parent, thaw_error *error)
{
    return THAW_OK;
}

int32_t audit_restart(struct audit *audit, thaw_error *error)
{
    return THAW_OK;
}

void audit_settle(struct audit *audit)
{
}

void audit_stop(struct audit *audit)
{
}

void audit_call(thaw_sandbox *sandbox, const char *call, const char *target,
                const char *const *argv)
{
}

/* NOLINTEND */
