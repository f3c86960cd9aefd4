/* The input as a kernel and as its initrd. What is loaded must lie where the loader says. */
#include <sys/mman.h>

#include "tests/support/fuzz.h"
#include "tests/support/volumes.h"
#include "vmm/loader.h"

#define LOW_SIZE (32 * MIB)
#define LOWEST MIB

#ifdef __x86_64__
#include "vmm/x86_64/x86.h"
#define LOAD(memory, fd, kernel) load_kernel(memory, fd, &(struct setup_header){0}, kernel, NULL)
#else
#define LOAD(memory, fd, kernel) load_elf(memory, fd, LOWEST, kernel, NULL)
#endif

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct memory memory;
    struct loaded_kernel kernel;
    struct memory_layout layout = {.low_size = LOW_SIZE, .high_address = 4 * GIB};
    AUTO_CLOSE int fd = file_holding(data, size);
    REQUIRE_OK(memory_open(&memory, MEMORY_MIN, &layout, -1, error));
    /* The boot's own tables go here, so a kernel must never be put over them. */
    REQUIRE(mprotect(memory.host, LOWEST, PROT_NONE) == 0);

    if (LOAD(&memory, fd, &kernel) == THAW_OK) {
        uint64_t length;
        REQUIRE(kernel.entry >= LOWEST && kernel.entry <= kernel.end);
        REQUIRE(memory_at(&memory, kernel.end, 0));
        if (load_initrd(&memory, kernel.end, (int[]){fd, fd}, 2, &length, NULL) == THAW_OK)
            REQUIRE(length >= 2 * size && memory_at(&memory, kernel.end, length));
    }
    memory_close(&memory);
    return 0;
}
