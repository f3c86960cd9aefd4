/* What a test program defines. tests/support/main.c does the rest. */
#pragma once

#include <stdbool.h>

/* check has an old macro with the name of our own fail(). */
#pragma push_macro("fail")
#undef fail
#include <check.h>
#pragma pop_macro("fail")

/* Defined by each test file. */
Suite *test_suite(void);

/* True under `make soak`, which asks for full counts and sizes. */
bool soaking(void);

bool in_lab(void);

/* How often to repeat something, since the lab's CPU is some fifty times slower than a real one. */
int count_for_host(int in_the_lab, int usual, int in_a_soak);
