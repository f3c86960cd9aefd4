#include "guest-init/client.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/util.h"

#define MESSAGE_SIZE 512

struct client *client_new(int fd)
{
    struct client *client = calloc(1, sizeof *client);
    if (client)
        client->socket.fd = fd;
    else
        close(fd);
    return client;
}

void client_free(struct client *client)
{
    if (!client)
        return;
    source_close(&client->socket);
    buffer_free(&client->input);
    buffer_free(&client->output);
    free(client);
}

bool client_gone(const struct client *client)
{
    /* poll cannot tell while unread input stands before the end. */
    return send(client->socket.fd, "", 0, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno != EAGAIN;
}

/* The library closes first, since closing on unread input could cost it the last reply. */
static void linger(void *self)
{
    struct client *client = self;
    enum guest_read result = GUEST_READ_WAIT;
    struct guest_frame unwanted;
    if (source_take(&client->socket) & ~(uint32_t)EPOLLOUT)
        result = guest_read(client->socket.fd, &client->input, &unwanted);
    if (result == GUEST_READ_CLOSED || result == GUEST_READ_BAD ||
        !guest_flush(client->socket.fd, &client->output)) {
        client_free(client);
        return;
    }
    source_want(&client->socket, EPOLLIN | EPOLLRDHUP | (client->output.length ? EPOLLOUT : 0));
}

void client_finish(struct client *client)
{
    client->socket.owner = (struct owner){linger, client};
    client->socket.ready = 0;
    linger(client);
}

void client_succeed(struct client *client)
{
    guest_begin(&client->output, GUEST_OK);
    client_finish(client);
}

void client_refuse(struct client *client, int number, const char *format, ...)
{
    char message[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    guest_begin(&client->output, GUEST_ERROR);
    guest_put_number(&client->output, TAG_ERRNO, (uint64_t)number);
    guest_put_text(&client->output, TAG_MESSAGE, message);
    client_finish(client);
}
