/* Loads an Image, plain or gzipped, or a bare-metal ELF program. */
#ifndef VMM_AARCH64_KERNEL_H
#define VMM_AARCH64_KERNEL_H

#include "vmm/loader.h"

int32_t load_kernel(const struct memory *memory, int fd, uint64_t lowest,
                    struct loaded_kernel *kernel, thaw_error *error);

#endif
