/* The larger images that `thaw image add --preset` makes from the default one. */
#ifndef TOOLS_CLI_IMAGE_PRESETS_H
#define TOOLS_CLI_IMAGE_PRESETS_H

#include "tools/common/command.h"

/* Sets the setup command, and allows the hosts that it needs. */
int32_t apply_image_preset(struct invocation *cli, const char *name, thaw_image_options *image,
                           thaw_error *error);

#endif
