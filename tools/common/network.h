/* The options for the network and the behaviour log. */
#ifndef TOOLS_COMMON_NETWORK_H
#define TOOLS_COMMON_NETWORK_H

#include "tools/common/command.h"

/* Puts them into cli->machine, and tells cli->lab what they need. Starts nothing. */
int32_t check_network(struct invocation *cli, thaw_error *error);

/* Just after cli->sandbox has started, and when the work in it is done. */
int32_t announce_network(struct invocation *cli, thaw_error *error);
int32_t conclude_network(struct invocation *cli, thaw_error *error);

#endif
