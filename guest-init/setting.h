/* The kernel's small text files, in /proc and in the cgroup tree. */
#ifndef GUEST_INIT_SETTING_H
#define GUEST_INIT_SETTING_H

#include <stdbool.h>
#include <stdint.h>

bool setting_write(int directory, const char *name, const char *text);
bool setting_write_number(int directory, const char *name, uint64_t number);

/* The number after the first `key` in the file's beginning, or 0. The key may be empty. */
uint64_t setting_read(int directory, const char *name, const char *key);
uint64_t setting_read_from(int fd, const char *key);

#endif
