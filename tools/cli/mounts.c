#include "tools/common/command.h"

const struct command mount_entry = {.name = "mount", .usage = "", .summary = "", .help = ""};
const struct command unmount_entry = {.name = "unmount", .usage = "", .summary = "", .help = ""};
const struct command diff_entry = {.name = "diff", .usage = "", .summary = "", .help = ""};
const struct command apply_entry = {.name = "apply", .usage = "", .summary = "", .help = ""};
