/* The overview. Bash completion and the man page are made from it, so its layout is theirs too. */
#include <stdio.h>

#include "tools/cli/cli.h"

#define NAME_COLUMNS 12

void print_overview(void)
{
    puts("usage: thaw COMMAND [OPTIONS] [ARGUMENTS]\n\n"
         "Runs untrusted code in KVM microVMs that start from a snapshot.\n\n"
         "Commands:");
    for (size_t i = 0; commands[i]; i++)
        printf("  %-*s%s\n", NAME_COLUMNS, commands[i]->name, commands[i]->summary);
    puts("\n'thaw COMMAND --help' has the options and examples, and 'thaw --version' the version.\n"
         "Sizes are written as 512M or 1.5G, and times as 30s, 2m or 250ms.\n\n"
         "Exit status:\n"
         "  0 to 255    the command's own\n"
         "  124         it met its timeout\n"
         "  125         thaw itself failed\n"
         "  126, 127    it cannot be run, or was not found\n"
         "  128+N       signal N ended it\n\n"
         "Environment:\n"
         "  THAW_HOME      where state is kept (default ~/.local/share/thaw)\n"
         "  THAW_LAB       never or always; by default the lab is used without hardware KVM\n"
         "  THAW_LAB_KEEP  how long a lab waits for the next command (default 5m)\n\n"
         "Examples:\n"
         "  thaw run -- python3 -c 'print(6*7)'\n"
         "  thaw create box && thaw eval box 'x = 6' && thaw eval box 'x * 7'");
}
