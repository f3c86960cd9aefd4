/* A joined handle's life, and what the layers below know of it. */
#include "lib/joined/joined.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/string_list.h"
#include "lib/host/api.h"
#include "lib/host/threads.h"

#define QUICK_ANSWER_MS 5000

static struct joined *joined_from(struct guest *guest)
{
    return CONTAINER_OF(guest, struct joined, guest);
}

static int32_t check_has_not_left(struct joined *joined, thaw_error *error)
{
    TRY(check_not_forked(joined->owner, error));
    if (joined->has_left)
        return fail(error, THAW_E_STOPPED, "this handle has left the sandbox '%s', which runs on",
                    joined->link.name);
    return THAW_OK;
}

int32_t joined_check_portable(const thaw_network_options *network, const thaw_audit_options *audit,
                              thaw_error *error)
{
    thaw_network_options own_network;
    thaw_audit_options own_audit;
    TRY(API_READ(&own_network, network, error));
    TRY(API_READ(&own_audit, audit, error));
    if (own_network.flags & THAW_NETWORK_TAP_FD)
        return fail(error, THAW_E_UNSUPPORTED,
                    "a started sandbox takes a TAP device by its name, and not as a descriptor");
    if (own_audit.flags & THAW_AUDIT_STREAM)
        return fail(error, THAW_E_UNSUPPORTED,
                    "a started sandbox logs to a file, and has no stream of events");
    return THAW_OK;
}

int32_t joined_check(struct joined *joined, thaw_error *error)
{
    TRY(check_has_not_left(joined, error));
    return holder_link_check(&joined->link, error);
}

/* Another thread may have left meanwhile, and that would look like the holder's death. */
static int32_t conclude(struct joined *joined, int32_t status, thaw_error *error)
{
    if (status != THAW_OK)
        TRY(check_has_not_left(joined, error));
    return status;
}

int32_t joined_socket(struct joined *joined, enum holder_socket_use use, uint32_t port, int *fd,
                      thaw_error *error)
{
    TRY(check_has_not_left(joined, error));
    return conclude(joined, holder_link_socket(&joined->link, use, port, fd, error), error);
}

int32_t joined_call(struct joined *joined, struct holder_call *call, struct holder_message request,
                    int64_t timeout_ms, thaw_error *error)
{
    TRY(check_has_not_left(joined, error));
    deadline_t deadline = deadline_after_ms(timeout_ms);
    return conclude(joined, holder_call(call, &joined->link, request, deadline, error), error);
}

int32_t joined_ask(struct joined *joined, struct holder_message request, int64_t timeout_ms,
                   thaw_error *error)
{
    AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
    return joined_call(joined, &call, request, timeout_ms, error);
}

int32_t joined_check_after_break(struct joined *joined, thaw_error *error)
{
    TRY(joined_check(joined, error));
    struct holder_message request = {.type = HOLDER_CHECK};
    int32_t status = joined_ask(joined, request, JOINED_ANSWER_MS, error);
    return status == THAW_E_TIMEOUT ? THAW_OK : status;
}

/* ---- Its streams ---- */

static int32_t connect_to_guest(struct guest *guest, uint32_t port, enum stream_use use, int *fd,
                                thaw_error *error)
{
    struct joined *joined = joined_from(guest);
    AUTO_CLOSE int stream = -1;
    TRY(joined_socket(joined, use == FOR_CELL ? HOLDER_FOR_CELL : HOLDER_FOR_REQUEST, port, &stream,
                      error));
    fcntl(stream, F_SETFL, O_NONBLOCK);
    pthread_mutex_lock(&joined->lock);
    if (joined->has_left)
        shutdown(stream, SHUT_RDWR);
    buffer_add(&joined->streams, &stream, sizeof stream);
    bool is_listed = !joined->streams.failed;
    joined->streams.failed = false;
    pthread_mutex_unlock(&joined->lock);
    if (!is_listed)
        return fail_no_memory(error);
    *fd = take_fd(&stream);
    return THAW_OK;
}

static void disconnect(struct guest *guest, int fd)
{
    struct joined *joined = joined_from(guest);
    if (check_not_forked(joined->owner, NULL) != THAW_OK)
        return;
    pthread_mutex_lock(&joined->lock);
    int *streams = (int *)joined->streams.data;
    size_t count = joined->streams.length / sizeof fd;
    for (size_t i = 0; i < count; i++) {
        if (streams[i] == fd)
            streams[i] = streams[--count];
    }
    joined->streams.length = count * sizeof fd;
    pthread_mutex_unlock(&joined->lock);
}

void joined_leave(struct joined *joined)
{
    if (check_not_forked(joined->owner, NULL) != THAW_OK)
        return;
    pthread_mutex_lock(&joined->lock);
    joined->has_left = true;
    const int *streams = (int *)joined->streams.data;
    for (size_t i = 0; i < joined->streams.length / sizeof *streams; i++)
        shutdown(streams[i], SHUT_RDWR);
    pthread_mutex_unlock(&joined->lock);
    shutdown(joined->link.session, SHUT_RDWR);
}

/* ---- The other operations of its guest ---- */

static int32_t check_after_break(struct guest *guest, thaw_error *error)
{
    return joined_check_after_break(joined_from(guest), error);
}

static deadline_t answer_deadline(struct guest *guest, int64_t asked_ns)
{
    AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
    struct holder_message request = {.type = HOLDER_HELD_UNTIL};
    int64_t patience_ns = GUEST_ANSWER_TIMEOUT_MS * NS_PER_MS;
    if (clock_now_ns() >= asked_ns + patience_ns &&
        joined_call(joined_from(guest), &call, request, QUICK_ANSWER_MS, NULL) == THAW_OK)
        asked_ns = MAX(asked_ns, MIN((int64_t)call.reply.number, clock_now_ns()));
    return asked_ns + patience_ns;
}

static bool add_env(struct guest *guest, char ***env)
{
    AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
    struct holder_message request = {.type = HOLDER_ENV, .words = CONST_STRINGS(*env)};
    /* The stream that follows then fails too, and has the better explanation. */
    if (joined_call(joined_from(guest), &call, request, JOINED_ANSWER_MS, NULL) != THAW_OK)
        return true;
    return strings_merge(env, call.reply.words);
}

static void log_call(struct guest *guest, const char *call, const char *target,
                     const char *const *argv)
{
    struct joined *joined = joined_from(guest);
    struct holder_message request = {
        .type = HOLDER_LOG_CALL, .name = call, .text = target, .words = argv};
    if (joined->has_log)
        joined_ask(joined, request, JOINED_ANSWER_MS, NULL);
}

static void release(struct guest *guest)
{
    struct joined *joined = joined_from(guest);
    if (check_not_forked(joined->owner, NULL) != THAW_OK)
        return;
    holder_link_close(&joined->link);
    settings_clear(&joined->settings);
    buffer_free(&joined->streams);
    thaw_store_close(joined->store);
    free(joined);
}

static const struct guest_operations joined_operations = {
    .connect = connect_to_guest,
    .check = check_after_break,
    .answer_deadline = answer_deadline,
    .add_env = add_env,
    .disconnect = disconnect,
    .log_call = log_call,
    .release = release,
};

/* ---- Its life ---- */

struct joined *joined_of(const thaw_sandbox *sandbox)
{
    struct guest *guest = guest_of((thaw_sandbox *)sandbox);
    return guest->operations == &joined_operations ? joined_from(guest) : NULL;
}

uint32_t thaw_sandbox_is_joined(const thaw_sandbox *sandbox)
{
    return joined_of(sandbox) != NULL;
}

static bool apply_options(struct settings *settings, const thaw_sandbox_options *options)
{
    settings_apply_limits(settings, options);
    return settings_apply_defaults(settings, options);
}

int32_t joined_new(thaw_store *store, struct holder_link *link, const thaw_sandbox_options *options,
                   deadline_t deadline, thaw_sandbox **sandbox, thaw_error *error)
{
    AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
    AUTO_SETTINGS struct settings settings = {0};
    struct holder_message request = {.type = HOLDER_JOIN, .options = options};
    TRY(joined_check_portable(options->network, NULL, error));
    TRY(holder_call(&call, link, request, deadline, error));
    if ((call.reply.options && !apply_options(&settings, call.reply.options)) ||
        !apply_options(&settings, options))
        return fail_no_memory(error);
    struct joined *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (struct joined){
        .guest = {.operations = &joined_operations,
                  .references = 1,
                  .defaults = &made->settings.defaults,
                  .has_own_agent = call.reply.number & HOLDER_HAS_OWN_AGENT},
        .store = store_retain(store),
        .link = *link,
        .owner = getpid(),
        .settings = settings,
        .has_log = call.reply.number & HOLDER_HAS_LOG,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    settings = (struct settings){0};
    *link = HOLDER_LINK_NONE;
    *sandbox = guest_handle(&made->guest);
    return THAW_OK;
}
