/* Copies kernels and initrds, which are not trusted, into guest memory. */
#ifndef VMM_LOADER_H
#define VMM_LOADER_H

#include "snapshot/memory.h"

struct loaded_kernel {
    uint64_t entry;
    uint64_t end; /* the first address that the kernel leaves free */
};

/* `what` names the file in errors. */
int32_t load_range(const struct memory *memory, uint64_t address, int fd, uint64_t offset,
                   uint64_t length, const char *what, thaw_error *error);

bool is_elf(int fd);

/* Loads the segments at their physical addresses, which may not lie below `lowest`. */
int32_t load_elf(const struct memory *memory, int fd, uint64_t lowest, struct loaded_kernel *kernel,
                 thaw_error *error);

/* Joins the archives as Linux reads them, and says how long the result is. */
int32_t load_initrd(const struct memory *memory, uint64_t address, const int *parts, size_t count,
                    uint64_t *length, thaw_error *error);

#endif
