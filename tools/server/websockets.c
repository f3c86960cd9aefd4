/* A connection that has left HTTP behind. It has a thread of its own, and keeps its sandbox awake.
 */
#include <poll.h>

#include "base/io.h"
#include "base/splice.h"
#include "tools/server/request.h"

#define CLOSING_POLL_MS 20

struct websocket {
    struct record *record;
    struct machine *machine;
    int guest;
    int client;
    struct MHD_UpgradeResponseHandle *handle;
    struct buffer for_client; /* what each side sent along with its head */
    struct buffer for_guest;
};

static atomic_uint open_count;

static void free_websocket(struct websocket *websocket)
{
    close(websocket->guest);
    buffer_free(&websocket->for_client);
    buffer_free(&websocket->for_guest);
    record_leave(websocket->record, websocket->machine);
    record_release(websocket->record);
    free(websocket);
}

static void finish(struct websocket *websocket)
{
    MHD_upgrade_action(websocket->handle, MHD_UPGRADE_ACTION_CLOSE);
    free_websocket(websocket);
    open_count--;
}

static bool send_early(int fd, const struct buffer *bytes)
{
    return io_send_all(fd, bytes->data, bytes->length, deadline_after_ms(GUEST_TIMEOUT_MS));
}

static void *relay(void *argument)
{
    struct websocket *websocket = argument;
    if (send_early(websocket->client, &websocket->for_client) &&
        send_early(websocket->guest, &websocket->for_guest))
        splice_sockets(websocket->client, websocket->guest,
                       thaw_sandbox_fd(websocket->machine->sandbox));
    finish(websocket);
    return NULL;
}

static void on_upgrade(void *context, struct MHD_Connection *connection, void *slot,
                       const char *early, size_t early_length, MHD_socket client,
                       struct MHD_UpgradeResponseHandle *handle)
{
    (void)connection, (void)slot;
    struct request *request = context;
    struct websocket *websocket = TAKE_POINTER(request->state);
    websocket->client = client;
    websocket->handle = handle;
    buffer_add(&websocket->for_guest, early, early_length);
    open_count++;
    if (start_detached(relay, websocket, NULL) != THAW_OK)
        finish(websocket);
}

static void free_if_unused(struct request *request)
{
    if (request->state)
        free_websocket(request->state);
}

void websocket_accept(struct request *request, int guest, const struct buffer *early)
{
    struct websocket *websocket = request->state = allocate(sizeof *websocket);
    *websocket = (struct websocket){request->record, request->machine, .guest = guest};
    record_share(request->record, request->machine);
    buffer_add(&websocket->for_client, early->data, early->length);
    request->release = free_if_unused;
    request->upgrade = on_upgrade;
}

/* Each ends with its sandbox's machine. libmicrohttpd must not be stopped before that. */
void websockets_await_end(void)
{
    while (open_count > 0)
        poll(NULL, 0, CLOSING_POLL_MS);
}
