/* What a new process does to become the program that a request asks for. */
#ifndef GUEST_INIT_LAUNCH_H
#define GUEST_INIT_LAUNCH_H

#include <stdnoreturn.h>

#include "wire/guest.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* What the process writes to `report` if it fails. A successful exec just closes that. */
struct launch_failure {
    int number; /* errno, of which ENOENT stands for a program that was not found */
    char message[252];
};

/* Takes the user, directory and environment from `request`, and argv too if that is NULL. */
noreturn void launch(const struct guest_frame *request, const char *const *argv, int report);

#endif
