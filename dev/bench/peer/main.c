/*
 * Takes one sample of a peer for `thaw bench`, with thaw's kernel, root and guest-init, and with
 * the library's own calls into the guest. The clock starts just before the peer's process does.
 *
 * Prints the milliseconds and the monitor's private KiB, or what went wrong.
 */
#include <arpa/inet.h>
#include <net/ethernet.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"
#include "dev/bench/peer/peer.h"
#include "lib/guest/agent.h"
#include "lib/guest/channel.h"


enum argument {
    NAME = 1,
    PROGRAM,
    SUPPORT_FOLDER,
    RUN_FOLDER,
    COLD_OR_WARM,
    WORKLOAD_NUMBER,
    TRANSFER_BYTES,
    ARGUMENT_COUNT
};

static void end_guest(thaw_sandbox *guest)
{
    if (guest->pid > 0) {
        kill(guest->pid, SIGKILL);
        await_process(guest);
    }
}

static int32_t boot(thaw_sandbox *guest, enum boot_purpose purpose, thaw_error *error)
{
    AUTO_CLOSE int listener = -1;
    TRY(guest->monitor->boot(guest, purpose, &listener, error));
    TRY(await_input(guest, listener, error));
    AUTO_CLOSE int greeting = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    return agent_wake(guest, AGENT_WAKE_CLONE, error);
}

static int32_t raise_card(thaw_sandbox *guest, thaw_error *error)
{
    AUTO_BUFFER struct buffer request = {0};
    guest_begin(&request, GUEST_NETWORK);
    guest_put_number(&request, TAG_MTU, ETHERMTU);
    guest_put_number(&request, TAG_ADDRESS, ntohl(inet_addr(GUEST_ADDRESS)));
    guest_put_number(&request, TAG_NETMASK, IN_CLASSC_NET);
    return channel_call(guest, &request, deadline_after_ms(PATIENCE_MS), error);
}

/* Warmed as thaw's template is. */
static int32_t make_snapshot(thaw_sandbox *guest, thaw_error *error)
{
    TRY(renew_disk(guest->job->root, error));
    TRY(guest->monitor->prepare(guest->job, error));
    TRY(boot(guest, BOOT_TO_SAVE, error));
    TRY(agent_warm_up(guest, deadline_after_ms(PATIENCE_MS), error));
    TRY(agent_freeze(guest, true, deadline_after_ms(PATIENCE_MS), error));
    TRY(guest->monitor->save(guest, error));
    end_guest(guest);
    return keep_disk(guest->job->root, error);
}

static int32_t time_guest(thaw_sandbox *guest, bool is_cold, uint64_t bytes, double *ms,
                          thaw_error *error)
{
    const struct workload *workload = guest->job->workload;
    if (!is_cold && access(CHANGES_FILE, F_OK) != 0)
        TRY(make_snapshot(guest, error));
    TRY(renew_disk(guest->job->root, error));
    TRY(guest->monitor->prepare(guest->job, error));

    double began = clock_now_ms();
    if (is_cold) {
        TRY(boot(guest, BOOT_TO_RUN, error));
    } else {
        TRY(guest->monitor->restore(guest, error));
        TRY(agent_wake(guest, AGENT_WAKE_CLONE, error));
    }
    if (workload->needs_network)
        TRY(raise_card(guest, error));
    if (workload->script)
        return time_transfer(workload, guest, bytes, ms, error);
    TRY(ask_linux(workload, guest, error));
    *ms = clock_now_ms() - began;
    return THAW_OK;
}

static int32_t measure(char **argv, thaw_error *error)
{
    size_t number = strtoul(argv[WORKLOAD_NUMBER], NULL, DECIMAL) % WORKLOAD_COUNT;
    struct job job = {.program = argv[PROGRAM], .workload = &workloads[number]};
    path_t folder;
    path_format(job.kernel, "%s/kernel", argv[SUPPORT_FOLDER]);
    path_format(job.initrd, "%s/initrd.cpio", argv[SUPPORT_FOLDER]);
    path_format(job.root, "%s/python.ext4", argv[SUPPORT_FOLDER]);
    /* Each snapshot needs a disk of its own, but all boots can share one. */
    bool is_cold = !strcmp(argv[COLD_OR_WARM], "cold");
    path_format(folder, "%s/%s%s", argv[RUN_FOLDER], is_cold ? "cold" : argv[NAME],
                job.workload->needs_network ? "-tap" : "");
    mkdir(folder, S_IRWXU);
    if (chdir(folder) != 0)
        return fail_errno(error, "cannot enter %s", folder);
    unlink(LOG_FILE);

    double ms = 0;
    __attribute__((cleanup(end_guest))) thaw_sandbox guest = {.job = &job};
    guest.monitor = !strcmp(argv[NAME], "firecracker") ? &firecracker
                    : !strcmp(argv[NAME], "qemu")      ? &qemu
                                                       : NULL;
    if (guest.monitor)
        TRY(time_guest(&guest, is_cold, strtoull(argv[TRANSFER_BYTES], NULL, DECIMAL), &ms, error));
    else
        TRY(time_container(&job, !strcmp(argv[NAME], "runsc"), &ms, error));
    path_t status;
    path_format(status, "/proc/%d/status", guest.pid);
    printf("%f %f\n", ms, MAX(read_number(status, "RssAnon"), 0));
    return THAW_OK;
}

int main(int argc, char **argv)
{
    thaw_error error = {.message = "this program is started by `thaw bench`"};
    signal(SIGPIPE, SIG_IGN);
    if (argc == ARGUMENT_COUNT && measure(argv, &error) == THAW_OK)
        return EXIT_SUCCESS;
    fputs(error.message, stdout);
    return EXIT_FAILURE;
}
