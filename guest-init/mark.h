/* Tells a thaw guest from any other machine, where vsock would lead to a stranger. */
#ifndef GUEST_INIT_MARK_H
#define GUEST_INIT_MARK_H

#include <fcntl.h>

#include "base/util.h"

#define GUEST_MARK "thaw_guest"
#define COMMAND_LINE_MAX 4096

static inline bool has_guest_mark(void)
{
    char line[COMMAND_LINE_MAX] = "";
    AUTO_CLOSE int fd = open("/proc/cmdline", O_RDONLY | O_CLOEXEC);
    return fd >= 0 && read(fd, line, sizeof line - 1) > 0 && strstr(line, GUEST_MARK "=1");
}

#endif
