/* The host's ports that lead into the lab. Each is open for as long as something there needs it. */
#include "base/memory.h"
#include "base/util.h"
#include "dev/lab/keeper/keeper.h"

static bool is_among(uint16_t number, const void *numbers, size_t length)
{
    for (size_t at = 0; at + sizeof number <= length; at += sizeof number) {
        if (memcmp((const char *)numbers + at, &number, sizeof number) == 0)
            return true;
    }
    return false;
}

static bool is_open(const struct keeper *keeper, uint16_t number)
{
    const struct port *port;
    LIST_FOREACH (port, &keeper->ports, entry) {
        if (port->number == number)
            return true;
    }
    return false;
}

static void close_port(struct port *port)
{
    LIST_REMOVE(port, entry);
    close(port->listener);
    free(port);
}

void ports_open(struct keeper *keeper, const struct lab_greeting *greeting,
                struct lab_verdict *verdict)
{
    const struct port *older = LIST_FIRST(&keeper->ports);
    for (uint32_t i = 0; i < greeting->port_count; i++) {
        uint16_t number = greeting->ports[i];
        if (is_open(keeper, number))
            continue;
        int listener = lab_listen(number);
        if (listener < 0) {
            *verdict = (struct lab_verdict){LAB_NO_PORT, number, errno};
            for (struct port *port = LIST_FIRST(&keeper->ports), *next; port != older;
                 port = next) {
                next = LIST_NEXT(port, entry);
                close_port(port);
            }
            return;
        }
        struct port *port = allocate(sizeof *port);
        *port = (struct port){.number = number, .listener = listener};
        LIST_INSERT_HEAD(&keeper->ports, port, entry);
    }
}

static bool is_asked_for(const struct keeper *keeper, uint16_t number)
{
    const struct caller *caller;
    LIST_FOREACH (caller, &keeper->callers, entry) {
        const struct lab_greeting *greeting = &caller->greeting;
        if (is_among(number, greeting->ports, greeting->port_count * sizeof number))
            return true;
    }
    return false;
}

void ports_close_unused(struct keeper *keeper, const void *listened, size_t length)
{
    for (struct port *port = LIST_FIRST(&keeper->ports), *next; port; port = next) {
        next = LIST_NEXT(port, entry);
        if (!is_asked_for(keeper, port->number) && !is_among(port->number, listened, length))
            close_port(port);
    }
}
