#include "tools/common/command.h"

const struct command wrap_entry = {.name = "wrap", .usage = "", .summary = "", .help = ""};
