#include "tests/support/require.h"

#include <string.h>

void require_outcome(int32_t found, const thaw_error *error, int32_t code, const char *words,
                     const char *file, int line)
{
    if (found == code && strstr(error->message, words))
        return;
    fprintf(stderr, "%s:%d: wanted %d \"%s\", and got %d \"%s\"\n", file, line, code, words, found,
            error->message);
    abort();
}
