/* Carries the public structs, which only grow, across the boundary between versions. */
#ifndef LIB_HOST_API_H
#define LIB_HOST_API_H

#include <stddef.h>

#include "base/error.h"

/*
 * Fills the library's own struct from the caller's, which may be NULL, older or newer. A newer
 * one is refused if it sets a field that this library does not know.
 */
#define API_READ(own, callers, error) api_read(own, sizeof *(own), callers, error)

/* Fills as much of the caller's struct as it has room for, and keeps its size. */
#define API_WRITE(callers, own, error) api_write(callers, own, sizeof *(own), error)

int32_t api_read(void *own, size_t own_size, const void *callers, thaw_error *error);
int32_t api_write(void *callers, const void *own, size_t own_size, thaw_error *error);

#endif
