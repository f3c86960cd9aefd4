/* The commands that prepare an image: its setup, once, and its start command, after every boot. */
#ifndef LIB_LAUNCH_IMAGE_COMMANDS_H
#define LIB_LAUNCH_IMAGE_COMMANDS_H

#include "lib/store/snapshot.h"

/* Of the metadata that describes the start command. A snapshot keeps it for cold boots. */
#define KEY_START_PREFIX "start."

/* Passes the command's output on as progress. It is an error if the command fails. */
int32_t image_run_setup(thaw_sandbox *sandbox, const char *const *argv, deadline_t deadline,
                        thaw_error *error);

/* Puts the start command of `options`, if it has one, in place of any other. */
bool image_save_start(char ***metadata, const thaw_image_options *options);

/* In an awake guest, starts the command that its image names, and waits until that is ready. */
int32_t image_run_start(thaw_sandbox *sandbox, deadline_t deadline, thaw_error *error);

#endif
