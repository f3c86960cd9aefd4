/* Assertions for fuzzers, helpers and hot loops, where check's own cannot run or cost a write. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition);               \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* The call may name `error`, which these provide. */
#define REQUIRE_OK(call) REQUIRE_FAILURE(call, THAW_OK, "")
#define REQUIRE_FAILURE(call, code, words)                                                         \
    do {                                                                                           \
        thaw_error outcome;                                                                        \
        thaw_error *error = &outcome;                                                              \
        outcome.message[0] = '\0';                                                                 \
        require_outcome(call, &outcome, code, words, __FILE__, __LINE__);                          \
    } while (0)

void require_outcome(int32_t found, const thaw_error *error, int32_t code, const char *words,
                     const char *file, int line);
