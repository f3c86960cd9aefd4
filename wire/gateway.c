#include "wire/gateway.h"

#include <poll.h>
#include <string.h>

#include "base/io.h"
#include "base/string_list.h"

/* The entries follow, each ended by a NUL. */
struct header {
    uint32_t code;
    uint32_t serial;
};

bool gateway_send(int socket, const struct gateway_message *message, deadline_t deadline)
{
    struct header header = {message->code, message->serial};
    size_t length = sizeof header;
    for (char **entry = message->entries; entry && *entry; entry++)
        length += strlen(*entry) + 1;
    if (length > GATEWAY_MESSAGE_MAX) {
        errno = EMSGSIZE;
        return false;
    }
    char *data = malloc(length);
    if (!data)
        return false;
    char *next = mempcpy(data, &header, sizeof header);
    for (char **entry = message->entries; entry && *entry; entry++)
        next = mempcpy(next, *entry, strlen(*entry) + 1);
    bool sent = io_send_message(socket, data, length, message->fds, message->fd_count, deadline);
    explicit_bzero(data, length);
    free(data);
    return sent;
}

bool gateway_decode(const char *data, size_t length, struct gateway_message *message)
{
    struct header header;
    if (length < sizeof header || (length > sizeof header && data[length - 1] != '\0')) {
        errno = EPROTO;
        return false;
    }
    memcpy(&header, data, sizeof header);
    message->code = header.code;
    message->serial = header.serial;
    size_t count = 0;
    for (size_t at = sizeof header; at < length; at++)
        count += data[at] == '\0';
    message->entries = calloc(count + 1, sizeof(char *));
    if (!message->entries)
        return false;
    const char *next = data + sizeof header;
    for (size_t i = 0; i < count; i++, next += strlen(next) + 1) {
        message->entries[i] = strdup(next);
        if (!message->entries[i])
            return false;
    }
    return true;
}

bool gateway_receive(int socket, struct gateway_message *message, deadline_t deadline)
{
    *message = (struct gateway_message){0};
    char *data = io_wait(socket, POLLIN, deadline) ? malloc(GATEWAY_MESSAGE_MAX) : NULL;
    if (!data)
        return false;
    size_t fd_count = GATEWAY_FDS_MAX;
    ssize_t length = io_receive_message(socket, data, GATEWAY_MESSAGE_MAX, message->fds, &fd_count);
    if (length == 0)
        errno = ECONNRESET;
    message->fd_count = length > 0 ? fd_count : 0;
    bool decoded = length > 0 && gateway_decode(data, length, message);
    explicit_bzero(data, MAX(length, 0));
    free(data);
    if (!decoded)
        gateway_message_clear(message);
    return decoded;
}

void gateway_entries_free(char **entries)
{
    for (char **entry = entries; entry && *entry; entry++)
        explicit_bzero(*entry, strlen(*entry));
    strings_free(entries);
}

void gateway_message_clear(struct gateway_message *message)
{
    for (size_t i = 0; i < message->fd_count; i++)
        close_fd(&message->fds[i]);
    gateway_entries_free(message->entries);
    *message = (struct gateway_message){0};
}
