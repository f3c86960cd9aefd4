/* The holder that a session gives to a named sandbox. */
#include <sys/stat.h>

#include "tools/common/host.h"
#include "tools/mcp/tool.h"

#define DISCARD_TIMEOUT_MS 30000

static bool has_own_holder;

/* A holder takes no descriptor of ours, and would put an idle sandbox to sleep and not end it. */
static bool suits_holder(const struct invocation *cli, const char *real_log_path)
{
    struct stat log;
    bool is_log_a_file = real_log_path && stat(real_log_path, &log) == 0 && S_ISREG(log.st_mode);
    return (!cli->machine.audit || is_log_a_file) && !cli->network.tap_fd && !cli->machine.idle_ms;
}

/* Commands outside that lab could not reach a holder, but they can wait for a lock. */
static bool is_alone_in_lab(void)
{
    return getenv("THAW_IN_LAB") && (getppid() == 1 || getenv(ALONE_IN_LAB_VARIABLE));
}

int32_t hold_for_session(struct invocation *cli, thaw_error *error)
{
    thaw_audit_options log = cli->network.audit;
    AUTO_FREE char *real_log_path = log.path ? realpath(log.path, NULL) : NULL;
    if (!cli->name || is_alone_in_lab() || !suits_holder(cli, real_log_path))
        return THAW_OK;
    TRY(wait_until_free(cli, cli->name, error));
    if (is_started(cli, cli->name))
        return THAW_OK;
    thaw_sandbox_options options = cli->machine;
    options.timeout_ms = 0;
    log.path = real_log_path;
    options.audit = log.path ? &log : NULL;
    thaw_holder_options holder = {
        .size = sizeof holder, .flags = THAW_HOLDER_ENDS_WITH_CALLER, .sandbox = &options};
    int32_t status = thaw_store_start(cli->store, cli->name, &holder, error);
    if (status == THAW_E_EXISTS)
        return THAW_OK;
    TRY(status);
    has_own_holder = true;
    /* It has these now, and a join would refuse the log. */
    cli->machine.audit = NULL;
    cli->machine.mounts = NULL;
    return THAW_OK;
}

int32_t end_holding(struct invocation *cli, thaw_error *error)
{
    if (!has_own_holder)
        return THAW_OK;
    int32_t status = finish_sandbox(cli, THAW_OK, error);
    int32_t stopped =
        thaw_store_stop(cli->store, cli->name, 0, SAVE_TIMEOUT, status ? NULL : error);
    if (stopped != THAW_OK)
        thaw_store_stop(cli->store, cli->name, THAW_STOP_DISCARD, DISCARD_TIMEOUT_MS, NULL);
    return status ?: stopped;
}

bool is_held_by_others(const struct invocation *cli)
{
    return !has_own_holder && thaw_sandbox_is_joined(cli->sandbox);
}
