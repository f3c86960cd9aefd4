#include "holder/calls.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "base/io.h"
#include "base/string_list.h"
#include "holder/join.h"
#include "holder/mount_list.h"
#include "lib/store/damage.h"

/* For a client to send its request, and to take each part of the answer. */
#define CLIENT_TIMEOUT_MS 30000
#define RESET_TIMEOUT_MS (10 * 60 * MS_PER_SECOND)

struct call {
    struct session *session;
    struct held *held;
    thaw_sandbox *sandbox;
    struct holder_message request;
    deadline_t deadline;

    struct holder_message reply;
    /* What the reply may point to. */
    thaw_sandbox_options options;
    thaw_usage usage;
    thaw_holder_info info;
    struct mount_list mounts;
    char *text;
    char **words;

    /* If it is set, the call lasts until its socket closes, and this then undoes it. */
    void (*undo)(struct call *call);
};

static _Thread_local int notice_socket = -1;

void call_direct_notices(int socket)
{
    notice_socket = socket;
}

void call_send_notice(void *held, const char *message)
{
    struct holder_message notice = {.type = HOLDER_NOTICE, .text = message};
    if (notice_socket >= 0)
        holder_send(notice_socket, &notice, deadline_after_ms(CLIENT_TIMEOUT_MS));
    else
        held_keep_news(held, "%s", message);
}

bool call_send_reply(int socket, struct holder_message reply, int32_t status,
                     const thaw_error *error)
{
    if (status != THAW_OK)
        reply = (struct holder_message){.code = (uint32_t)status, .text = error->message};
    reply.type = HOLDER_REPLY;
    return holder_send(socket, &reply, deadline_after_ms(CLIENT_TIMEOUT_MS));
}

static int64_t timeout_ms(const struct call *call)
{
    return deadline_left_ms(call->deadline);
}

static void tell_news(struct call *call)
{
    AUTO_FREE char *news = held_take_news(call->held);
    if (news)
        call_send_notice(call->held, news);
}

/* ---- On the stored name ---- */

static int32_t stop(struct call *call, thaw_error *error)
{
    bool discards = call->request.number & THAW_STOP_DISCARD;
    TRY(held_stop(call->held, discards, "was stopped", call->deadline, error));
    tell_news(call);
    return THAW_OK;
}

static int32_t describe(struct call *call, thaw_error *error)
{
    struct held *held = call->held;
    thaw_holder_info *info = &call->info;
    if (!held->is_asleep)
        TRY(thaw_sandbox_usage(call->sandbox, &call->usage, error));
    *info = (thaw_holder_info){
        .size = sizeof *info,
        .asleep = held->is_asleep,
        .holder_pid = getpid(),
        .monitor_pid = call->usage.monitor_pid,
        .uptime_ms = (uint64_t)((clock_now_ns() - held->started_ns) / NS_PER_MS),
        .private_memory_bytes = call->usage.private_memory_bytes,
        .save_interval_ms = held->save_interval_ms,
        .idle_ms = call->sandbox->settings.idle_ms,
    };
    if (!network_list_ports(call->sandbox->network, &call->words))
        return fail_no_memory(error);
    info->port_count = MIN(strings_count(CONST_STRINGS(call->words)), THAW_PUBLISHED_MAX);
    for (size_t i = 0; i < info->port_count; i++) {
        char *rest;
        info->guest_ports[i] = (uint32_t)strtoul(call->words[i], &rest, DECIMAL);
        info->host_ports[i] = (uint32_t)strtoul(rest + (*rest == '='), NULL, DECIMAL);
    }
    call->reply.bytes = (struct holder_bytes){info, sizeof *info};
    return THAW_OK;
}

static void take_files_back(struct call *call)
{
    pthread_mutex_unlock(&call->held->files);
}

static int32_t save_and_lend(struct call *call, thaw_error *error)
{
    tell_news(call);
    int32_t status = held_save_locked(call->held, NULL, call->deadline, error);
    if (status == THAW_OK)
        call->undo = take_files_back;
    else
        take_files_back(call);
    return status;
}

/* The timeout of a call on a stored name is for its lock, and may well be 0. */
static void end_wait(struct call *call)
{
    struct holder_message begun = {.type = HOLDER_BEGUN};
    holder_send(notice_socket, &begun, deadline_after_ms(CLIENT_TIMEOUT_MS));
    call->deadline = DEADLINE_NEVER;
}

static int32_t lend(struct call *call, thaw_error *error)
{
    TRY(held_lock_files(call->held, call->deadline, error));
    end_wait(call);
    return save_and_lend(call, error);
}

static int32_t lend_for_fork(struct call *call, thaw_error *error)
{
    call->options.audit = call->held->log.path ? &call->held->log : NULL;
    call->reply.options = &call->options;
    TRY(held_lock_files(call->held, call->deadline, error));
    return save_and_lend(call, error);
}

static int32_t reset_and_save(struct call *call, thaw_error *error)
{
    AUTO_RELEASE struct snapshot *origin = NULL;
    thaw_sandbox *sandbox = call->sandbox;
    if (call->request.name) {
        TRY(thaw_sandbox_reset(sandbox, call->request.name, timeout_ms(call), error));
    } else {
        TRY(damage_open_origin(&sandbox->entry, &origin, error));
        if (manifest_lacks_memory(&origin->manifest))
            return entry_fail_started(sandbox->name, error);
        audit_call(sandbox->guest.audit, "reset", NULL, NULL);
        TRY(sandbox_reset_to(sandbox, origin, call->deadline, error));
    }
    return held_save(call->held, NULL, call->deadline, error);
}

static int32_t reset_stored(struct call *call, thaw_error *error)
{
    end_wait(call);
    call->deadline = deadline_after_ms(RESET_TIMEOUT_MS);
    TRY(held_acquire(call->held, call->deadline, error));
    int32_t status = reset_and_save(call, error);
    held_release(call->held);
    eventfd_write(call->held->changed, 1);
    return status;
}

/* ---- Of a joined handle ---- */

static int32_t join(struct call *call, thaw_error *error)
{
    thaw_sandbox *sandbox = call->sandbox;
    const struct command_defaults *defaults = &sandbox->settings.defaults;
    if (call->request.options)
        TRY(join_apply_options(sandbox, call->request.options, call->deadline, error));
    tell_news(call);
    call->session->has_joined = true;
    call->options.env = CONST_STRINGS(defaults->env);
    call->options.workdir = defaults->workdir;
    call->options.user = defaults->user;
    call->options.max_output_bytes = defaults->max_output_bytes;
    call->reply.options = &call->options;
    call->reply.number = (sandbox->guest.has_own_agent ? HOLDER_HAS_OWN_AGENT : 0) |
                         (sandbox->guest.audit ? HOLDER_HAS_LOG : 0);
    return THAW_OK;
}

/* A client that has heard of a death must find its handle ended, whoever notices first. */
static int32_t check(struct call *call, thaw_error *error)
{
    if (call->held->is_asleep)
        return THAW_OK;
    int32_t status = monitor_check_after_break(&call->sandbox->monitor, error);
    if (status != THAW_OK)
        session_end(call->session, error);
    return status;
}

static int32_t held_until(struct call *call, thaw_error *error)
{
    (void)error;
    call->reply.number = (uint64_t)call->sandbox->held_until_ns;
    return THAW_OK;
}

static int32_t add_env(struct call *call, thaw_error *error)
{
    struct guest *guest = &call->sandbox->guest;
    if (!strings_add_all(&call->words, call->request.words) ||
        !guest->operations->add_env(guest, &call->words))
        return fail_no_memory(error);
    call->reply.words = CONST_STRINGS(call->words);
    return THAW_OK;
}

static int32_t pause_guest(struct call *call, thaw_error *error)
{
    call->session->has_paused = true;
    return thaw_sandbox_pause(call->sandbox, timeout_ms(call), error);
}

static int32_t resume_guest(struct call *call, thaw_error *error)
{
    call->session->has_paused = false;
    return thaw_sandbox_resume(call->sandbox, timeout_ms(call), error);
}

static int32_t snapshot(struct call *call, thaw_error *error)
{
    return thaw_sandbox_snapshot(call->sandbox, call->request.name, timeout_ms(call), error);
}

static int32_t save(struct call *call, thaw_error *error)
{
    return held_save(call->held, call->request.name, call->deadline, error);
}

static int32_t reset(struct call *call, thaw_error *error)
{
    return thaw_sandbox_reset(call->sandbox, call->request.name, timeout_ms(call), error);
}

static int32_t set_label(struct call *call, thaw_error *error)
{
    return thaw_sandbox_set_label(call->sandbox, call->request.name, call->request.text, error);
}

static int32_t read_console(struct call *call, thaw_error *error)
{
    uint64_t length;
    TRY(thaw_sandbox_console(call->sandbox, &call->text, &length, error));
    call->reply.bytes = (struct holder_bytes){call->text, length};
    return THAW_OK;
}

static int32_t read_usage(struct call *call, thaw_error *error)
{
    call->reply.bytes = (struct holder_bytes){&call->usage, sizeof call->usage};
    return thaw_sandbox_usage(call->sandbox, &call->usage, error);
}

static void release_port(struct call *call)
{
    held_acquire_as_it_is(call->held);
    vsock_release_port(call->sandbox, (uint32_t)call->request.number);
    call->held->listeners--;
    held_release(call->held);
}

static int32_t claim_port(struct call *call, thaw_error *error)
{
    TRY(vsock_claim_port(call->sandbox, (uint32_t)call->request.number, error));
    call->held->listeners++;
    call->undo = release_port;
    return THAW_OK;
}

static int32_t set_network(struct call *call, thaw_error *error)
{
    const thaw_sandbox_options *options = call->request.options;
    return thaw_network_set(call->sandbox, options ? options->network : NULL, timeout_ms(call),
                            error);
}

static int32_t find_port(struct call *call, thaw_error *error)
{
    uint32_t host_port;
    TRY(thaw_network_port(call->sandbox, (uint32_t)call->request.number, &host_port, error));
    call->reply.number = host_port;
    return THAW_OK;
}

static int32_t read_denials(struct call *call, thaw_error *error)
{
    TRY(thaw_network_denials(call->sandbox, timeout_ms(call), &call->text, error));
    call->reply.text = call->text;
    return THAW_OK;
}

static int32_t add_mount(struct call *call, thaw_error *error)
{
    const thaw_sandbox_options *options = call->request.options;
    const thaw_mount *mount = options && options->mounts ? options->mounts[0] : NULL;
    return thaw_mount_add(call->sandbox, mount, timeout_ms(call), error);
}

static int32_t remove_mount(struct call *call, thaw_error *error)
{
    return thaw_mount_remove(call->sandbox, call->request.name, timeout_ms(call), error);
}

static int32_t list_mounts(struct call *call, thaw_error *error)
{
    call->options.mounts = call->mounts.pointers;
    call->reply.options = &call->options;
    return mount_list_read(&call->mounts, call->sandbox, error);
}

static int32_t log_call(struct call *call, thaw_error *error)
{
    const struct holder_message *request = &call->request;
    if (!request->name)
        return fail_invalid(error, "a call in the log needs a name");
    audit_call(call->sandbox->guest.audit, request->name, request->text, request->words);
    return THAW_OK;
}

static int32_t log_tool_call(struct call *call, thaw_error *error)
{
    return thaw_audit_tool_call(call->sandbox, call->request.name, call->request.text, error);
}

static int32_t flush_log(struct call *call, thaw_error *error)
{
    return thaw_audit_flush(call->sandbox, timeout_ms(call), error);
}

/* ---- Serving ---- */

enum need {
    AWAKE,
    AWAKE_AND_REWIRED, /* it may give the sandbox another network, or other shares */
    AS_IT_IS,
    NOTHING,
};

static const struct handler {
    int32_t (*run)(struct call *call, thaw_error *error);
    enum need need;
} handlers[] = {
    [HOLDER_STOP] = {stop, NOTHING},
    [HOLDER_INFO] = {describe, AS_IT_IS},
    [HOLDER_LEND] = {lend, AS_IT_IS},
    [HOLDER_LEND_FOR_FORK] = {lend_for_fork, AS_IT_IS},
    [HOLDER_RESET_STORED] = {reset_stored, NOTHING},
    [HOLDER_JOIN] = {join, AWAKE_AND_REWIRED},
    [HOLDER_CHECK] = {check, AS_IT_IS},
    [HOLDER_HELD_UNTIL] = {held_until, NOTHING},
    [HOLDER_ENV] = {add_env, AWAKE},
    [HOLDER_PAUSE] = {pause_guest, AWAKE},
    [HOLDER_RESUME] = {resume_guest, AWAKE},
    [HOLDER_SNAPSHOT] = {snapshot, AWAKE},
    [HOLDER_SAVE] = {save, AS_IT_IS},
    [HOLDER_RESET] = {reset, AWAKE_AND_REWIRED},
    [HOLDER_LABEL] = {set_label, AWAKE},
    [HOLDER_CONSOLE] = {read_console, AS_IT_IS},
    [HOLDER_USAGE] = {read_usage, AWAKE},
    [HOLDER_LISTEN] = {claim_port, AWAKE},
    [HOLDER_NETWORK_SET] = {set_network, AWAKE_AND_REWIRED},
    [HOLDER_NETWORK_PORT] = {find_port, AS_IT_IS},
    [HOLDER_NETWORK_DENIALS] = {read_denials, AS_IT_IS},
    [HOLDER_MOUNT_ADD] = {add_mount, AWAKE_AND_REWIRED},
    [HOLDER_MOUNT_REMOVE] = {remove_mount, AWAKE_AND_REWIRED},
    [HOLDER_MOUNT_LIST] = {list_mounts, AS_IT_IS},
    [HOLDER_LOG_CALL] = {log_call, NOTHING},
    [HOLDER_LOG_TOOL_CALL] = {log_tool_call, NOTHING},
    [HOLDER_LOG_FLUSH] = {flush_log, AWAKE},
};

static int32_t carry_out(struct call *call, thaw_error *error)
{
    uint32_t type = call->request.type;
    if (type >= COUNT_OF(handlers) || !handlers[type].run)
        return fail(error, THAW_E_UNSUPPORTED,
                    "the holder of '%s' is from an older thaw; stop the sandbox and start it again",
                    call->sandbox->name);
    const struct handler *handler = &handlers[type];
    if (handler->need == NOTHING)
        return handler->run(call, error);
    if (handler->need == AS_IT_IS)
        held_acquire_as_it_is(call->held);
    else
        TRY(held_acquire(call->held, call->deadline, error));
    /* Its client knows a state that has been lost since. */
    int32_t status = call->session->has_ended ? fail(error, THAW_E_STOPPED, "the session is over")
                                              : handler->run(call, error);
    held_release(call->held);
    if (handler->need == AWAKE_AND_REWIRED)
        eventfd_write(call->held->changed, 1);
    return status;
}

void call_serve(struct session *session, int socket)
{
    AUTO_INBOX struct holder_inbox inbox = {0};
    struct call call = {
        .session = session,
        .held = session->held,
        .sandbox = session->held->sandbox,
        .options.size = sizeof call.options,
        .usage.size = sizeof call.usage,
    };
    thaw_error error;
    if (!holder_receive(socket, &inbox, &call.request, deadline_after_ms(CLIENT_TIMEOUT_MS)))
        return;
    call.deadline = deadline_after_ms(call.request.timeout_ms);
    call_direct_notices(socket);
    int32_t status = carry_out(&call, &error);
    bool has_stopped = call.request.type == HOLDER_STOP && status == THAW_OK;
    /* Otherwise the client finds the socket closed, and reads the better reason from its session.
     */
    if (status == THAW_OK || !session->has_ended)
        call_send_reply(socket, call.reply, status, &error);
    if (has_stopped)
        _exit(EXIT_SUCCESS);
    if (call.undo) {
        io_wait(socket, POLLIN, DEADLINE_NEVER);
        call.undo(&call);
    }
    mount_list_clear(&call.mounts);
    strings_free(call.words);
    free(call.text);
}
