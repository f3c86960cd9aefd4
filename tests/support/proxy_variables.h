/* Keeps the proxy of the machine that runs the tests out of them. */
#pragma once

#include "base/util.h"

static inline void forget_proxy_variables(void)
{
    static const char *const names[] = {"https_proxy", "HTTPS_PROXY", "http_proxy",
                                        "HTTP_PROXY",  "no_proxy",    "NO_PROXY"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        unsetenv(names[i]);
}
