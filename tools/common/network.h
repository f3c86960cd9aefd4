/* The options for the network and the behaviour log. */
#ifndef TOOLS_COMMON_NETWORK_H
#define TOOLS_COMMON_NETWORK_H

#include "tools/common/command.h"

/* Puts them into cli->machine, and tells cli->lab what they need. Starts nothing. */
int32_t check_network(struct invocation *cli, thaw_error *error);

/*
 * Just after cli->sandbox has been opened. The first is for a sandbox that stops with the command,
 * and says so of a named one's ports. The second is for one that keeps running.
 */
int32_t announce_network(struct invocation *cli, thaw_error *error);
int32_t announce_lasting_network(struct invocation *cli, thaw_error *error);
void announce_port(struct invocation *cli, uint32_t host_port, uint32_t guest_port);

/* When the work in it is done. */
int32_t conclude_network(struct invocation *cli, thaw_error *error);

/* Prints what was denied since the last call, and puts it into cli->result. */
int32_t show_denials(struct invocation *cli, thaw_error *error);

/* Adds the secret that "NAME@HOST[=HEADER]" describes. */
int32_t choose_secret(struct network_choices *asked, const char *text, thaw_error *error);

#endif
