/* The list of a holder's sessions, and what they are told. */
#include <stdio.h>
#include <sys/socket.h>

#include "holder/held.h"

struct session *session_new(struct held *held, int socket)
{
    struct session *session = malloc(sizeof *session);
    if (!session) {
        close(socket);
        return NULL;
    }
    pthread_mutex_lock(&held->lists);
    *session =
        (struct session){.held = held, .socket = socket, .references = 1, .next = held->sessions};
    held->sessions = session;
    pthread_mutex_unlock(&held->lists);
    return session;
}

struct session *session_retain(struct session *session)
{
    session->references++;
    return session;
}

void session_release(struct session *session)
{
    struct held *held = session->held;
    if (--session->references > 0)
        return;
    pthread_mutex_lock(&held->lists);
    struct session **place = &held->sessions;
    while (*place != session)
        place = &(*place)->next;
    *place = session->next;
    pthread_mutex_unlock(&held->lists);
    close(session->socket);
    free(session);
}

void session_end(struct session *session, const thaw_error *reason)
{
    if (atomic_exchange(&session->has_ended, true))
        return;
    size_t length = offsetof(thaw_error, message) + strlen(reason->message);
    send(session->socket, reason, length, MSG_DONTWAIT | MSG_NOSIGNAL);
    shutdown(session->socket, SHUT_RDWR);
}

void sessions_end(struct held *held, bool everyone, const thaw_error *reason)
{
    pthread_mutex_lock(&held->lists);
    for (struct session *session = held->sessions; session; session = session->next) {
        if (everyone || session->has_joined)
            session_end(session, reason);
    }
    pthread_mutex_unlock(&held->lists);
}

void held_keep_news(struct held *held, const char *format, ...)
{
    char *news;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&news, format, arguments);
    va_end(arguments);
    if (length < 0)
        return;
    pthread_mutex_lock(&held->lists);
    free(held->news);
    held->news = news;
    pthread_mutex_unlock(&held->lists);
}

char *held_take_news(struct held *held)
{
    pthread_mutex_lock(&held->lists);
    char *news = TAKE_POINTER(held->news);
    pthread_mutex_unlock(&held->lists);
    return news;
}
