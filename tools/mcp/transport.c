#include "tools/mcp/transport.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "base/utf8.h"
#include "tools/common/json_text.h"

#define MAX_MESSAGE_BYTES (32 << 20)
#define PIECE_BYTES (64 << 10)

struct line {
    struct buffer text; /* stops growing once it is over the limit */
    struct json_outline outline;
};

static void handle_unreadable(const struct line *line, int code, const char *why,
                              message_handler *handle)
{
    const struct buffer *text = &line->outline.text;
    json_auto_t *outline = json_text_load(buffer_text(text), text->length, NULL);
    handle(outline, &(struct rpc_error){code, why});
}

static void handle_line(const struct line *line, message_handler *handle)
{
    const char *text = buffer_text(&line->text);
    size_t length = line->text.length;
    if (length > MAX_MESSAGE_BYTES) {
        handle_unreadable(line, RPC_INVALID_REQUEST, "the message is above 32 MiB", handle);
        return;
    }
    size_t mark = utf8_bom_length(text, length);
    text += mark;
    length -= mark;
    if (length == 0 || strspn(text, " \t\r") == length)
        return;
    json_error_t problem;
    json_auto_t *message = json_text_load(text, length, &problem);
    if (message)
        handle(message, NULL);
    else
        handle_unreadable(line, RPC_PARSE_ERROR, problem.text, handle);
}

static void end_line(struct line *line, message_handler *handle)
{
    handle_line(line, handle);
    buffer_free(&line->text);
    buffer_free(&line->outline.text);
    *line = (struct line){0};
}

void transport_read(message_handler *handle)
{
    struct line line = {0};
    char piece[PIECE_BYTES];
    for (ssize_t length; (length = read(STDIN_FILENO, piece, sizeof piece));) {
        if (length < 0 && errno != EAGAIN)
            break;
        if (length < 0)
            poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, -1);
        for (ssize_t done = 0; done < length;) {
            const char *newline = memchr(piece + done, '\n', length - done);
            ssize_t count = newline ? newline - (piece + done) : length - done;
            if (line.text.length <= MAX_MESSAGE_BYTES)
                buffer_add(&line.text, piece + done, count);
            json_outline_add(&line.outline, piece + done, count);
            if (newline)
                end_line(&line, handle);
            done += count + 1;
        }
    }
    end_line(&line, handle);
}

/* Not through stdio, whose lock the reading thread might hold when the program exits. */
bool transport_write(const json_t *message)
{
    static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
    struct buffer line = {0};
    json_text_add_line(&line, message, 0);
    size_t done = 0;
    pthread_mutex_lock(&writing);
    while (done < line.length) {
        ssize_t written = write(STDOUT_FILENO, buffer_text(&line) + done, line.length - done);
        if (written < 0 && errno != EAGAIN)
            break; /* also for a signal, since each of those ends the server */
        if (written < 0)
            poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, -1);
        else
            done += (size_t)written;
    }
    pthread_mutex_unlock(&writing);
    bool is_whole = done == line.length;
    buffer_free(&line);
    return is_whole;
}
