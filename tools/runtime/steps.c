/* Writes the steps of wire/container.h. */
#include <inttypes.h>

#include "tools/runtime/plan.h"

void add_step(struct buffer *steps, const char *const *words)
{
    for (; *words; words++)
        buffer_add(steps, *words, strlen(*words) + 1);
}

struct digits digits_of(uint64_t number)
{
    struct digits digits;
    snprintf(digits.text, sizeof digits.text, "%" PRIu64, number);
    return digits;
}
