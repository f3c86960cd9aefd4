/* The input as an arm64 Image. That loader makes no KVM call, so it is fuzzed on any host. */
#include <sys/mman.h>

#include "tests/support/fuzz.h"
#include "tests/support/volumes.h"
#include "vmm/aarch64/kernel.c" /* NOLINT(bugprone-suspicious-include) */

#define RAM_ADDRESS (2 * GIB)
#define RESERVED (2 * MIB)
#define LOWEST (RAM_ADDRESS + RESERVED)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct memory memory;
    struct loaded_kernel kernel;
    struct memory_layout layout = {
        .low_address = RAM_ADDRESS, .low_size = MEMORY_MIN, .high_address = 4 * GIB};
    AUTO_CLOSE int fd = file_holding(data, size);
    REQUIRE_OK(memory_open(&memory, MEMORY_MIN, &layout, -1, error));
    /* The device tree goes here, so a kernel must never be put over it. */
    REQUIRE(mprotect(memory.host, RESERVED, PROT_NONE) == 0);

    if (load_kernel(&memory, fd, LOWEST, &kernel, NULL) == THAW_OK) {
        REQUIRE(kernel.entry >= LOWEST && kernel.entry <= kernel.end);
        REQUIRE(memory_at(&memory, kernel.end, 0));
    }
    memory_close(&memory);
    return 0;
}
