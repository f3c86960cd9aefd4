/* A temporary folder that is removed whatever modes its content has. */
#pragma once

#include <stdbool.h>

#define SCRATCH_PATH_SIZE 64

bool scratch_tree_make(char path[SCRATCH_PATH_SIZE]);
void scratch_tree_remove(const char *path);
