/* Starts, finds and stops the holder of a named sandbox. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/spawn.h"
#include "lib/host/api.h"
#include "lib/host/close_on_fork.h"
#include "lib/host/lock.h"
#include "lib/launch/launch.h"

#define HOLDER_PROGRAM "thaw-holder"
#define DEFAULT_SAVE_INTERVAL_MS 60000

/* The process that this starts forks the holder and ends, so the caller is left with no child. */
static int32_t spawn_holder(const thaw_store *store, const char *name, int *socket,
                            thaw_error *error)
{
    path_t path;
    pid_t pid;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_errno(error, "cannot start " HOLDER_PROGRAM);
    AUTO_CLOSE int theirs = ends[1];
    *socket = ends[0];
    close_on_fork(ends[0]);
    close_on_fork(theirs);
    struct spawn program = {
        .path = path_format(path, "%s/" HOLDER_PROGRAM, store->support),
        .argv = (const char *const[]){HOLDER_PROGRAM, name, NULL},
        .environment = environ,
        .fds = {SPAWN_DEV_NULL, SPAWN_DEV_NULL, SPAWN_DEV_NULL, [HOLDER_START_FD] = theirs},
        .fd_count = HOLDER_START_FD + 1,
        .closes_other_fds = true,
        .has_own_session = true,
    };
    TRY(spawn(&program, &pid, NULL, error));
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return THAW_OK;
}

int32_t thaw_store_start(thaw_store *store, const char *name, const thaw_holder_options *options,
                         thaw_error *error)
{
    thaw_holder_options own;
    thaw_sandbox_options sandbox;
    TRY(store_check_name(name, error));
    TRY(API_READ(&own, options, error));
    if (own.flags & ~(uint32_t)THAW_HOLDER_ENDS_WITH_CALLER)
        return fail(error, THAW_E_UNSUPPORTED, "a flag needs a libthaw newer than %s",
                    THAW_VERSION);
    TRY(launch_read_options(&sandbox, own.sandbox, error));
    TRY(launch_check_keeps_machine(&sandbox, error));
    TRY(joined_check_portable(sandbox.network, sandbox.audit, error));

    AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
    struct holder_link link = {.store = store, .session = -1};
    snprintf(link.name, sizeof link.name, "%s", name);
    struct holder_message request = {
        .type = HOLDER_START,
        .code = own.flags,
        .name = name,
        .number = own.save_interval_ms ?: DEFAULT_SAVE_INTERVAL_MS,
        .words = (const char *const[]){store->path, store->support, NULL},
        .options = &sandbox,
    };
    TRY(spawn_holder(store, name, &call.socket, error));
    deadline_t deadline = deadline_from_option(sandbox.timeout_ms, START_TIMEOUT_MS);
    return holder_call_on_socket(&call, &link, request, deadline, error);
}

static int32_t find_sandbox(const thaw_store *store, const char *name, struct entry *entry,
                            thaw_error *error)
{
    if (!name || strcmp(name, DEFAULT_IMAGE) != 0)
        TRY(entry_find(store, name, entry, error));
    return entry_check_is_sandbox(entry, name, error);
}

static int32_t find_holder(const thaw_store *store, const char *name, struct holder_link *link,
                           thaw_error *error)
{
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    TRY(find_sandbox(store, name, &entry, error));
    return holder_link_open(link, store, entry.directory, name, error);
}

int32_t thaw_store_stop(thaw_store *store, const char *name, uint32_t flags, int64_t timeout_ms,
                        thaw_error *error)
{
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    AUTO_LINK struct holder_link link = HOLDER_LINK_NONE;
    if (flags & ~(uint32_t)THAW_STOP_DISCARD)
        return fail(error, THAW_E_UNSUPPORTED, "a flag needs a libthaw newer than %s",
                    THAW_VERSION);
    TRY(find_sandbox(store, name, &entry, error));
    int32_t status = holder_link_open(&link, store, entry.directory, name, error);
    if (status == THAW_E_NOT_FOUND && lock_file(entry.lock, clock_now_ns()))
        entry_report_lost_holder(store, &entry, name);
    if (status != THAW_OK)
        return status == THAW_E_NOT_FOUND ? THAW_OK : status;
    struct holder_message request = {.type = HOLDER_STOP, .number = flags};
    status = holder_ask(&link, request, deadline_after_ms(timeout_ms), error);
    /* Someone else may have stopped it first. */
    return holder_run_state(entry.directory) == THAW_RUN_STOPPED ? THAW_OK : status;
}

int32_t thaw_store_holder(thaw_store *store, const char *name, int64_t timeout_ms,
                          thaw_holder_info *info, thaw_error *error)
{
    AUTO_LINK struct holder_link link = HOLDER_LINK_NONE;
    AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
    struct holder_message request = {.type = HOLDER_INFO};
    thaw_holder_info found = {0};
    TRY(find_holder(store, name, &link, error));
    TRY(holder_call(&call, &link, request, deadline_after_ms(timeout_ms), error));
    holder_call_copy(&call, &found, sizeof found);
    found.port_count = MIN(found.port_count, THAW_PUBLISHED_MAX);
    return API_WRITE(info, &found, error);
}

int32_t thaw_sandbox_join(thaw_store *store, const char *name, int64_t timeout_ms,
                          thaw_sandbox **sandbox, thaw_error *error)
{
    AUTO_LINK struct holder_link link = HOLDER_LINK_NONE;
    thaw_sandbox_options options = {.size = sizeof options};
    TRY(find_holder(store, name, &link, error));
    return joined_new(store, &link, &options, deadline_after_ms(timeout_ms), sandbox, error);
}
