/* Runs a test file's suite. CK_RUN_CASE=NAME picks one case, and CK_FORK=no suits a debugger. */
#include "tests/support/suite.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* A watchdog against hangs, which a busy machine must not trip. */
#define WATCHDOG_SECONDS "120"
#define LONG_WATCHDOG_SECONDS "1800" /* for a soak's counts, or the lab's emulated CPU */

/* Test programs are in BUILD/tests/TIER, where the library would not look for BUILD/lib/thaw. */
static void use_support_folder_of_this_build(void)
{
    char program[PATH_MAX];
    char *folder;
    if (!realpath("/proc/self/exe", program) ||
        asprintf(&folder, "%s/../../lib/thaw", dirname(program)) < 0) {
        perror("cannot find the build folder");
        exit(EXIT_FAILURE);
    }
    setenv("THAW_SUPPORT_DIR", folder, true);
    free(folder);
}

int main(void)
{
    use_support_folder_of_this_build();
    bool takes_long = soaking() || in_lab();
    setenv("CK_DEFAULT_TIMEOUT", takes_long ? LONG_WATCHDOG_SECONDS : WATCHDOG_SECONDS, false);

    SRunner *runner = srunner_create(test_suite());
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
