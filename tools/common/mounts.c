/* The option --mount. */
#include "tools/common/command.h"

const struct flag mount_option[] = {{0}};
