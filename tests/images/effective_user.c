/* Installed as setuid root, it shows critest whether a container can gain privileges. */
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    return printf("Effective uid: %u\n", geteuid()) < 0;
}
