/* The commands that prepare an image: its setup, once, and its start command, after every boot. */
#ifndef LIB_LAUNCH_IMAGE_COMMANDS_H
#define LIB_LAUNCH_IMAGE_COMMANDS_H

#include "base/clock.h"
#include "lib/store/settings.h"

/* Passes the command's output on as progress. It is an error if the command fails. */
int32_t image_run_setup(thaw_sandbox *sandbox, const char *const *argv, deadline_t deadline,
                        thaw_error *error);

/* In an awake guest, starts the command that its image names, and waits until that is ready. */
int32_t image_run_start(thaw_sandbox *sandbox, const struct settings *image, deadline_t deadline,
                        thaw_error *error);

#endif
