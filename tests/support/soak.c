#include "tests/support/suite.h"

#include <stdlib.h>
#include <string.h>

bool soaking(void)
{
    const char *value = getenv("THAW_SOAK");
    return value && strcmp(value, "1") == 0;
}

bool in_lab(void)
{
    return getenv("THAW_IN_LAB") != NULL;
}

int count_for_host(int in_the_lab, int usual, int in_a_soak)
{
    if (soaking())
        return in_a_soak;
    return in_lab() ? in_the_lab : usual;
}
