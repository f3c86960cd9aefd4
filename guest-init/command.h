/* Commands: starting them, relaying their streams, and telling how they ended. */
#ifndef GUEST_INIT_COMMAND_H
#define GUEST_INIT_COMMAND_H

#include "guest-init/client.h"

request_handler command_start;
request_handler command_attach;
request_handler command_peek;
request_handler command_signal;
request_handler command_resize;
request_handler commands_list;

/* Kills the foreground commands that a restore has cut off, before they can run again. */
void commands_drop_orphans(void);

#endif
