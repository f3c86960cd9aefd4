/*
 * Runs a command in a sandbox, forks it, and shows that the copy has a life of its own.
 *
 *     cc embed.c $(pkg-config --cflags --libs thaw)
 */
#include <stdio.h>
#include <stdlib.h>

#include <thaw.h>

#define TIMEOUT_MS 60000

static thaw_error error;

static void check(int32_t code)
{
    if (code != THAW_OK) {
        fprintf(stderr, "%s: %s\n", thaw_error_name(code), error.message);
        exit(EXIT_FAILURE);
    }
}

static void run(thaw_sandbox *sandbox, const char *script)
{
    const char *argv[] = {"sh", "-c", script, NULL};
    thaw_exec_options options = {.size = sizeof options, .argv = argv, .timeout_ms = TIMEOUT_MS};
    thaw_run_result result = {.size = sizeof result};
    check(thaw_sandbox_run(sandbox, &options, NULL, 0, &result, &error));
    printf("status %d: %s", result.status, result.out);
    thaw_free(result.out);
    thaw_free(result.err);
}

int main(void)
{
    thaw_store *store;
    thaw_sandbox *original, *copy;
    check(thaw_store_open(NULL, &store, &error));
    check(thaw_sandbox_create(store, NULL, &original, &error));
    run(original, "python3 -c 'print(6*7)' | tee answer");

    check(thaw_sandbox_fork(original, 1, &copy, TIMEOUT_MS, &error));
    run(copy, "rm answer; echo removed in the copy; exit 3");
    run(original, "cat answer");

    thaw_sandbox_destroy(copy);
    thaw_sandbox_destroy(original);
    thaw_store_close(store);
    return EXIT_SUCCESS;
}
