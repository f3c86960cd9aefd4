/*
 * Takes one sample of a peer for `thaw bench`, with thaw's kernel, root and guest-init, and with
 * the library's own calls into the guest. The clock starts just before the peer's process does.
 *
 * Prints the milliseconds with the monitor's private KiB, exits and faults; or a folder's figures;
 * or what went wrong.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <net/ethernet.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"
#include "dev/bench/counts.h"
#include "dev/bench/folder_work.h"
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

static int32_t connect_to_guest(struct guest *guest, uint32_t port, enum stream_use use, int *fd,
                                thaw_error *error)
{
    (void)use;
    *fd = CONTAINER_OF(guest, struct peer, guest)->monitor->connect(port);
    if (*fd < 0 || fcntl(*fd, F_SETFL, O_NONBLOCK) != 0)
        return fail_with_log("cannot connect to the guest", error);
    return THAW_OK;
}

static int32_t explain_break(struct guest *guest, thaw_error *error)
{
    (void)guest;
    return fail_with_log("a stream to the guest broke", error);
}

static const struct guest_operations operations = {.connect = connect_to_guest,
                                                   .check = explain_break};
static const struct command_defaults no_defaults;

static void end_guest(struct peer *peer)
{
    if (peer->pid > 0) {
        kill(peer->pid, SIGKILL);
        await_process(peer);
    }
}

static int32_t boot(struct peer *peer, enum boot_purpose purpose, thaw_error *error)
{
    AUTO_CLOSE int listener = -1;
    TRY(peer->monitor->boot(peer, purpose, &listener, error));
    TRY(await_input(peer, listener, error));
    AUTO_CLOSE int greeting = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    return agent_wake(&peer->guest, AGENT_WAKE_CLONE, error);
}

static int32_t raise_nic(struct peer *peer, thaw_error *error)
{
    AUTO_BUFFER struct buffer request = {0};
    guest_begin(&request, GUEST_NETWORK);
    guest_put_number(&request, TAG_MTU, ETHERMTU);
    guest_put_number(&request, TAG_ADDRESS, ntohl(inet_addr(GUEST_ADDRESS)));
    guest_put_number(&request, TAG_NETMASK, IN_CLASSC_NET);
    return channel_call(&peer->guest, &request, deadline_after_ms(PATIENCE_MS), error);
}

static int32_t suspend(struct peer *peer, thaw_error *error)
{
    TRY(agent_freeze(&peer->guest, true, deadline_after_ms(PATIENCE_MS), error));
    TRY(peer->monitor->save(peer, error));
    end_guest(peer);
    return THAW_OK;
}

/* Warmed as thaw's template is. */
static int32_t make_snapshot(struct peer *peer, thaw_error *error)
{
    TRY(renew_disk(peer->job->root, error));
    TRY(peer->monitor->prepare(peer->job, error));
    TRY(boot(peer, BOOT_TO_SAVE, error));
    TRY(agent_warm_up(&peer->guest, deadline_after_ms(PATIENCE_MS), error));
    TRY(ask_first_cell(peer->job->workload, guest_handle(&peer->guest), error));
    TRY(suspend(peer, error));
    return keep_disk(peer->job->root, error);
}

/* Each turn writes its changes into the one snapshot, so every sample needs a new one. */
static int32_t time_turns(struct peer *peer, double *ms, thaw_error *error)
{
    unlink(CHANGES_FILE);
    unlink(DISK_FILE);
    TRY(make_snapshot(peer, error));
    peer->saves_changes = true;
    double began = clock_now_ms();
    for (int turn = 0; turn < TURNS; turn++) {
        TRY(peer->monitor->prepare(peer->job, error));
        TRY(peer->monitor->restore(peer, error));
        TRY(agent_wake(&peer->guest, AGENT_WAKE_SAME, error));
        TRY(ask_turn(guest_handle(&peer->guest), turn, error));
        TRY(suspend(peer, error));
    }
    *ms = clock_now_ms() - began;
    return THAW_OK;
}

static int32_t time_guest(struct peer *peer, bool is_cold, uint64_t bytes, double *ms,
                          thaw_error *error)
{
    const struct workload *workload = peer->job->workload;
    if (workload == &workloads[ASK_TURNS])
        return time_turns(peer, ms, error);
    if (!is_cold && access(CHANGES_FILE, F_OK) != 0)
        TRY(make_snapshot(peer, error));
    TRY(renew_disk(peer->job->root, error));
    TRY(peer->monitor->prepare(peer->job, error));

    double began = clock_now_ms();
    if (is_cold) {
        TRY(boot(peer, BOOT_TO_RUN, error));
    } else {
        TRY(peer->monitor->restore(peer, error));
        TRY(agent_wake(&peer->guest, AGENT_WAKE_CLONE, error));
    }
    if (workload->needs_network)
        TRY(raise_nic(peer, error));
    if (workload->script)
        return time_transfer(workload, guest_handle(&peer->guest), bytes, ms, error);
    TRY(ask_linux(workload, guest_handle(&peer->guest), error));
    *ms = clock_now_ms() - began;
    return THAW_OK;
}

static int32_t print_folder_work(struct peer *peer, uint64_t bytes, thaw_error *error)
{
    static const char mount[] =
        "mkdir " PROJECT_IN_GUEST "; mount -t virtiofs project " PROJECT_IN_GUEST;
    double figures[FOLDER_FIGURES];
    TRY(renew_disk(peer->job->root, error));
    TRY(peer->monitor->prepare(peer->job, error));
    TRY(boot(peer, BOOT_TO_RUN, error));
    TRY(time_script(guest_handle(&peer->guest), mount, "", NULL, error));
    TRY(time_folder_work(guest_handle(&peer->guest), bytes, figures, error));
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        printf("%f\n", figures[i]);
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
    bool has_own_snapshot = job.workload->first_cell || number == ASK_TURNS;
    path_format(folder, "%s/%s%s%s", argv[RUN_FOLDER], is_cold ? "cold" : argv[NAME],
                job.workload->needs_network ? "-tap" : "",
                has_own_snapshot ? argv[WORKLOAD_NUMBER] : "");
    mkdir(folder, S_IRWXU);
    if (chdir(folder) != 0)
        return fail_errno(error, "cannot enter %s", folder);
    unlink(LOG_FILE);

    double ms = 0;
    __attribute__((cleanup(end_guest))) struct peer peer = {
        .guest = {.operations = &operations, .defaults = &no_defaults}, .job = &job};
    peer.monitor = !strcmp(argv[NAME], "firecracker") ? &firecracker
                   : !strcmp(argv[NAME], "qemu")      ? &qemu
                                                      : NULL;
    uint64_t bytes = strtoull(argv[TRANSFER_BYTES], NULL, DECIMAL);
    if (peer.monitor && number == PROJECT_FOLDER)
        return print_folder_work(&peer, bytes, error);
    if (peer.monitor)
        TRY(time_guest(&peer, is_cold, bytes, &ms, error));
    else
        TRY(time_container(&job, !strcmp(argv[NAME], "runsc"), &ms, error));
    path_t status;
    path_format(status, "/proc/%d/status", peer.pid);
    struct counts counts = counts_of(peer.pid);
    printf("%f %f %f %f\n", ms, MAX(read_number(status, "RssAnon"), 0), counts.exits,
           counts.faults);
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
