/* Finds out how much of the jail this host allows, by starting a monitor with no machine. */
#include "base/util.h"
#include "lib/host/api.h"
#include "lib/host/cgroup.h"
#include "lib/sandbox/monitor.h"

#define CHECK_TIMEOUT_MS 30000

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not model cleanup attributes */
int32_t thaw_host_check(thaw_host_info *info, thaw_error *error)
{
    thaw_host_info found = {.size = sizeof found};
    TRY(thaw_host_probe(&found, error));
    found.cpu_limit = cgroup_check(NULL) == THAW_OK;

    AUTO_FREE char *support = NULL;
    TRY(thaw_support_dir(&support, error));
    struct monitor monitor;
    deadline_t deadline = deadline_after_ms(CHECK_TIMEOUT_MS);
    int32_t status = monitor_start(&monitor, support, &(struct create_request){0}, 0, error);
    if (status == THAW_OK)
        status = monitor_call(&monitor, REQUEST_REPORT, deadline, error);
    found.jail = monitor_facts(&monitor).jail & THAW_JAIL_ALL;
    monitor_close(&monitor);
    TRY(status);
    return API_WRITE(info, &found, error);
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */
