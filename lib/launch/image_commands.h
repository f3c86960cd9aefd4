/* The commands that prepare an image: its build, setup and warm-up, and its start. */
#ifndef LIB_LAUNCH_IMAGE_COMMANDS_H
#define LIB_LAUNCH_IMAGE_COMMANDS_H

#include "base/clock.h"
#include "lib/store/settings.h"

/* Passes the command's output on as progress, after `role`. It is an error if the command fails. */
int32_t image_run_step(thaw_sandbox *sandbox, const char *role, const char *const *argv,
                       deadline_t deadline, thaw_error *error);

/* In an awake guest, starts the command that its image names, and waits until that is ready. */
int32_t image_run_start(thaw_sandbox *sandbox, const struct settings *image, deadline_t deadline,
                        thaw_error *error);

#endif
