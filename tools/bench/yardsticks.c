/* What thaw is measured against. A helper in the support folder takes each sample. */
#include <stdlib.h>

#include "tools/bench/bench.h"

#define NUMBER_MAX sizeof "18446744073709551615"

/* argv[0] is the helper's name. */
static int32_t call_helper(const char **argv, double *figure, thaw_error *error)
{
    char path[PATH_MAX];
    char *output = NULL;
    snprintf(path, sizeof path, "%s/bench/%s", bench.support, argv[0]);
    argv[0] = path;
    int32_t status = capture_program(argv, &output, error);
    argv[0] = NULL;
    *figure = output ? strtod(output, NULL) : 0;
    free(output);
    return status;
}

int32_t sample_floor(const struct row *row, thaw_error *error)
{
    thaw_sandbox_options options;
    char pages[NUMBER_MAX];
    double ms;
    CLI_TRY(warm_options(row->workload, 0, &options, error));
    snprintf(pages, sizeof pages, "%u", bench.pages);
    const char *argv[] = {"floor", thaw_store_path(bench.store), options.from, pages, NULL};
    CLI_TRY(call_helper(argv, &ms, error));
    record(row, NULL, "ms", ms);
    return THAW_OK;
}
