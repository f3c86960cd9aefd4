/* Lists of network rules, as people type them and save them. */
#ifndef TOOLS_COMMON_NETWORK_RULES_H
#define TOOLS_COMMON_NETWORK_RULES_H

#include "tools/common/command.h"

/* Each adds to the word_list that is its flag's target. The second takes a file's path. */
flag_setter add_rules, add_rules_from_file;

#endif
