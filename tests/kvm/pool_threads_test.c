/* Pools, and many threads at once. This also runs with ThreadSanitizer in library and monitor. */
#include "tests/support/probe_client.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>

#include "base/files.h"

#define THREADS 16
#define SANDBOXES ((size_t)count_for_host(3 * THREADS, 2000, 2000))
#define WARM_UP_SANDBOXES ((size_t)count_for_host(2 * THREADS, 320, 320))
#define ABOVE_STACK_CACHE (64 * MIB)
#define MEDDLINGS count_for_host(1, 5, 5)

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
size_t __sanitizer_get_current_allocated_bytes(void);
#define heap_bytes __sanitizer_get_current_allocated_bytes
#else
#include <malloc.h>
#define heap_bytes() mallinfo2().uordblks
#endif

static thaw_pool *pool;

static void create_pool(uint32_t size)
{
    thaw_sandbox_options options = {.size = sizeof options, .from = "base"};
    probe_store_snapshot("base", 4);
    assert_ok(thaw_pool_create(store, &options, size, &pool, &error));
    assert_ok(thaw_pool_wait(pool, PATIENCE_MS, &error));
    ck_assert_uint_eq(thaw_pool_ready(pool), size);
}

static thaw_sandbox *take(void)
{
    thaw_sandbox *sandbox = NULL;
    assert_ok(thaw_pool_take(pool, NULL, &sandbox, &error));
    return sandbox;
}

static void use_fresh(thaw_sandbox *sandbox)
{
    struct probe_reply reply = probe_ask(sandbox, PROBE_WRITE, 0, 4);
    ck_assert(reply.counter == 2 && reply.value == 4);
}

START_TEST(a_pool_refills_restores_on_demand_and_outlives_its_snapshot)
{
    thaw_sandbox *taken[12];
    create_pool(3);
    assert_ok(thaw_store_remove(store, "base", 0, &error));
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        taken[i] = take();
    assert_ok(thaw_pool_wait(pool, PATIENCE_MS, &error));
    thaw_pool_destroy(pool);
    for (size_t i = 0; i < COUNT_OF(taken); i++) {
        use_fresh(taken[i]);
        thaw_sandbox_destroy(taken[i]);
    }
}
END_TEST

/* Those that this thread started, among them the pool's first. */
static pid_t own_child(void)
{
    path_t path;
    char children[64];
    ck_assert(read_text(path_format(path, "/proc/self/task/%d/children", gettid()), children,
                        sizeof children));
    return (pid_t)strtol(children, NULL, 10);
}

START_TEST(a_pool_replaces_a_dead_sandbox)
{
    thaw_sandbox_options options = {.size = sizeof options, .from = "base"};
    probe_store_snapshot("base", 4);
    await_no_children();
    assert_ok(thaw_pool_create(store, &options, 1, &pool, &error));
    pid_t victim = own_child();
    ck_assert_int_gt(victim, 0);
    ck_assert_int_eq(kill(victim, SIGKILL), 0);
    while (own_child() == victim)
        poll(NULL, 0, 1);
    assert_ok(thaw_pool_wait(pool, PATIENCE_MS, &error));
    thaw_sandbox *sandbox = take();
    use_fresh(sandbox);
    thaw_sandbox_destroy(sandbox);
    thaw_pool_destroy(pool);
}
END_TEST

static void *churn(void *count)
{
    for (size_t i = 0; i < *(size_t *)count; i++) {
        thaw_sandbox *sandbox = i % 4 == 0 ? take() : probe_restore("base");
        use_fresh(sandbox);
        if (i % 10 == 1) {
            assert_ok(thaw_sandbox_reset(sandbox, NULL, PATIENCE_MS, &error));
            use_fresh(sandbox);
        }
        thaw_sandbox_destroy(sandbox);
    }
    return NULL;
}

static void run_threads(void *(*work)(void *), void *argument)
{
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, work, argument), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

/* Returns once the threads that reap its monitors have ended too. */
static void churn_through(size_t sandboxes, size_t threads_at_rest)
{
    size_t each = sandboxes / THREADS;
    thaw_sandbox_options options = {.size = sizeof options, .from = "base"};
    assert_ok(thaw_pool_create(store, &options, 4, &pool, &error));
    run_threads(churn, &each);
    thaw_pool_destroy(pool);
    await_no_children();
    while (count_entries("/proc/self/task") > threads_at_rest)
        poll(NULL, 0, 1);
}

static void *pass_gate(void *gate)
{
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

/*
 * glibc keeps the stacks of ended threads, each with some heap, so their number depends on how many
 * happened to run at once. A stack that is larger than that whole cache pushes them all out.
 */
static size_t heap_without_cached_stacks(void)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, ABOVE_STACK_CACHE);
    ck_assert_int_eq(pthread_create(&thread, &attributes, pass_gate, &gate), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    return heap_bytes();
}

START_TEST(sixteen_threads_churn_with_flat_descriptors_and_memory)
{
    /* ThreadSanitizer has threads of its own, and starts the last of them with our first. */
    pthread_t waiter;
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&gate);
    ck_assert_int_eq(pthread_create(&waiter, NULL, pass_gate, &gate), 0);
    size_t threads_at_rest = count_entries("/proc/self/task") - 1;
    pthread_mutex_unlock(&gate);
    pthread_join(waiter, NULL);

    probe_store_snapshot("base", 4);
    churn_through(WARM_UP_SANDBOXES, threads_at_rest);
    size_t descriptors = count_entries("/proc/self/fd");
    size_t heap = heap_without_cached_stacks();
    churn_through(SANDBOXES, threads_at_rest);
    ck_assert_uint_eq(count_entries("/proc/self/fd"), descriptors);
    /* Less than the smallest allocation for each sandbox. */
    ck_assert_uint_lt(heap_without_cached_stacks(), heap + SANDBOXES * 8);
}
END_TEST

static void *meddle(void *sandbox)
{
    for (int i = 0; i < MEDDLINGS; i++) {
        thaw_sandbox *copy = NULL;
        probe_ask(sandbox, PROBE_WRITE, 0, 50);
        usage_of(sandbox);
        assert_ok(thaw_sandbox_fork(sandbox, 1, &copy, PATIENCE_MS, &error));
        ck_assert_uint_gt(probe_counter(copy), 0);
        thaw_sandbox_destroy(copy);
    }
    return NULL;
}

START_TEST(sixteen_threads_share_one_sandbox)
{
    thaw_sandbox *sandbox = probe_boot(2, 0);
    run_threads(meddle, sandbox);
    ck_assert_uint_eq(probe_counter(sandbox), (uint64_t)THREADS * MEDDLINGS);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = probe_suite("pools and threads", &tests);
    tcase_add_test(tests, a_pool_refills_restores_on_demand_and_outlives_its_snapshot);
    tcase_add_test(tests, a_pool_replaces_a_dead_sandbox);
    tcase_add_test(tests, sixteen_threads_share_one_sandbox);
    tcase_add_test(tests, sixteen_threads_churn_with_flat_descriptors_and_memory);
    return suite;
}
