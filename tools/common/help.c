/* A command's help. Bash completion and the man page are made from it, so its layout is theirs too.
 */
#include "tools/common/command.h"

#define OPTION_COLUMNS 28

void print_options(const struct flag *flag)
{
    for (; flag->names; flag++) {
        const char *indent = flag->names[1] == '-' ? "    " : "";
        int used = printf("  %s%s %s", indent, flag->names, flag->value ? flag->value : "");
        if (used + 2 > OPTION_COLUMNS) {
            putchar('\n');
            used = 0;
        }
        printf("%*s%s\n", OPTION_COLUMNS - used, "", flag->help);
    }
}

void print_help(const struct invocation *cli)
{
    const struct command *command = cli->command;
    printf("usage: %s %s%s%s\n\n%s\n\nOptions:\n", program_name(cli), command->name,
           *command->usage ? " " : "", command->usage, command->help ?: command->summary);
    for (size_t i = 0; i < MAX_OPTION_TABLES && command->options[i]; i++)
        print_options(command->options[i]);
    print_options(common_options);
}
