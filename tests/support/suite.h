/* What a test program defines. tests/support/main.c does the rest. */
#pragma once

#include <check.h>
#include <stdbool.h>

/* Defined by each test file. */
Suite *test_suite(void);

/* True under `make soak`, which asks for full counts and sizes. */
bool soaking(void);
