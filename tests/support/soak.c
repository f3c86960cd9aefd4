#include "tests/support/suite.h"

#include <stdlib.h>
#include <string.h>

bool soaking(void)
{
    const char *value = getenv("THAW_SOAK");
    return value && strcmp(value, "1") == 0;
}
