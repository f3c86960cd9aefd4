/* thaw-holder: keeps one named sandbox running for any number of clients, and ends with it. */
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/string_list.h"
#include "holder/calls.h"
#include "holder/sessions.h"
#include "holder/watch.h"
#include "lib/launch/launch.h"

#define REQUEST_TIMEOUT_MS 10000

/* The words of a HOLDER_START request. */
enum {
    STORE_FOLDER,
    SUPPORT_FOLDER,
    FOLDER_COUNT
};

/*
 * They are ignored as well as blocked, which its helpers inherit. A host that shuts down signals
 * every process at once, and the monitor has to last for the save.
 */
static int take_stop_signals(void)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&signals, numbers[i]);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        signal(numbers[i], SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

static void allow_many_clients(void)
{
    raise_descriptor_limit();
    /* Each call has a thread, and an arena for each would only cost memory. */
    mallopt(M_ARENA_MAX, 1);
}

static int32_t open_store(struct held *held, const char *const *folders, thaw_store **store,
                          thaw_error *error)
{
    thaw_store_options options = {.size = sizeof options,
                                  .path = folders[STORE_FOLDER],
                                  .progress = call_send_notice,
                                  .progress_context = held};
    setenv("THAW_SUPPORT_DIR", folders[SUPPORT_FOLDER], true);
    return thaw_store_open(&options, store, error);
}

static int32_t take_name(const struct launch *launch, struct entry *entry, thaw_error *error)
{
    AUTO_LINK struct holder_link link = HOLDER_LINK_NONE;
    TRY(entry_take_or_link(launch->store, launch->name, launch->deadline, entry, &link, error));
    TRY(entry_check_is_sandbox(entry, launch->name, error));
    if (link.session >= 0)
        return fail(error, THAW_E_EXISTS, "the sandbox '%s' is running already", launch->name);
    entry_report_lost_holder(launch->store, entry, launch->name);
    return THAW_OK;
}

static int32_t resume(struct held *held, struct launch *launch, struct entry *entry, int *listener,
                      thaw_error *error)
{
    int32_t status = sessions_listen(entry->directory, listener, error);
    if (status == THAW_OK)
        status = launch_named(launch, entry, &held->sandbox, error);
    if (status != THAW_OK) {
        unlinkat(entry->directory, HOLDER_MARK_FILE, 0);
        unlinkat(entry->directory, HOLDER_SOCKET_FILE, 0);
    }
    return status;
}

/* If the starter has gone already, and its pid is another's, the reply to it fails. */
static int32_t follow_starter(struct held *held, thaw_error *error)
{
    struct ucred peer;
    if (getsockopt(HOLDER_START_FD, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0)
        held->starter = (int)syscall(SYS_pidfd_open, peer.pid, 0);
    return held->starter < 0 ? fail_errno(error, "cannot follow the caller") : THAW_OK;
}

static int32_t start(struct held *held, const struct holder_message *request, thaw_error *error)
{
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    thaw_sandbox_options options;
    AUTO_LAUNCH struct launch launch = {.name = request->name,
                                        .options = &options,
                                        .deadline = deadline_after_ms(request->timeout_ms),
                                        .is_for_holder = true};
    int listener;
    if (request->code & THAW_HOLDER_ENDS_WITH_CALLER)
        TRY(follow_starter(held, error));
    TRY(open_store(held, request->words, &launch.store, error));
    TRY(launch_read_options(&options, request->options, error));
    TRY(take_name(&launch, &entry, error));
    TRY(resume(held, &launch, &entry, &listener, error));
    held->started_ns = clock_now_ns();
    held->used_ns = held->started_ns;
    held->save_interval_ms = request->number;
    if (options.audit)
        held->log = *options.audit;
    held_mark_saved(held);
    /* New settings are a change too. */
    if (options.network || options.mounts || options.env || launch.settings.is_copy)
        held->saved_ns = 0;
    /* Otherwise the starter's directory could not be unmounted. */
    if (chdir("/") != 0)
        return fail_errno(error, "cannot leave the working directory");
    return sessions_start(held, listener, error);
}

int main(void)
{
    static struct held held = {.starter = -1,
                               .in_use = PTHREAD_RWLOCK_INITIALIZER,
                               .files = PTHREAD_MUTEX_INITIALIZER,
                               .lists = PTHREAD_MUTEX_INITIALIZER};
    static struct holder_inbox inbox; /* never freed, as the log's path lies in it */
    struct holder_message request;
    thaw_error error;

    /* So that it is nobody's child. If that fails, the starter finds its socket closed. */
    if (fcntl(HOLDER_START_FD, F_SETFD, FD_CLOEXEC) != 0) {
        fputs("thaw-holder is started by libthaw; try `thaw start`\n", stderr);
        return EXIT_FAILURE;
    }
    if (fork() != 0)
        return EXIT_SUCCESS;
    int signals = take_stop_signals();
    allow_many_clients();
    held.changed = eventfd(0, EFD_CLOEXEC);
    if (signals < 0 || held.changed < 0 ||
        !holder_receive(HOLDER_START_FD, &inbox, &request, deadline_after_ms(REQUEST_TIMEOUT_MS)) ||
        request.type != HOLDER_START || strings_count(request.words) < FOLDER_COUNT)
        return EXIT_FAILURE;

    call_direct_notices(HOLDER_START_FD);
    int32_t status = start(&held, &request, &error);
    call_direct_notices(-1);
    bool is_wanted = status == THAW_OK &&
                     call_send_reply(HOLDER_START_FD, (struct holder_message){0}, THAW_OK, NULL);
    if (is_wanted) {
        close(HOLDER_START_FD);
        watch_until_stopped(&held, signals);
    }
    if (held.sandbox)
        held_stop(&held, true, "could not be started", DEADLINE_NEVER, NULL);
    call_send_reply(HOLDER_START_FD, (struct holder_message){0}, status, &error);
    _exit(EXIT_FAILURE);
}
