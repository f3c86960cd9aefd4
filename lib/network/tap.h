/* Readies a TAP device of the caller's for the monitor. */
#ifndef LIB_NETWORK_TAP_H
#define LIB_NETWORK_TAP_H

#include "base/error.h"

/* Each gives a new descriptor. */
int32_t tap_open(const char *name, int *fd, thaw_error *error);
int32_t tap_adopt(int given, int *fd, thaw_error *error);

#endif
