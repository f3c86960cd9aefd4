/* What the host and the environment give a command. */
#ifndef TOOLS_COMMON_HOST_H
#define TOOLS_COMMON_HOST_H

#include <fcntl.h>

#include "base/files.h"

/* Where a command may make a folder for files that it removes again. */
const char *scratch_folder(void);

bool is_set_to(const char *variable, const char *value);

/* Set for a command that has moved to a lab which no other can enter. */
#define ALONE_IN_LAB_VARIABLE "THAW_ALONE_IN_LAB"

/* Whether this host and THAW_LAB send commands that need a VM to the lab. */
int32_t choose_lab(bool *wanted, thaw_error *error);

#endif
