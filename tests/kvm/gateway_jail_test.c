/* A required jail covers the gateway, whichever call starts one. */
#include "tests/support/probe_client.h"

#include <seccomp.h>

#include "snapshot/manifest.h"

static const thaw_network_options rules = {
    .size = sizeof rules, .proxy = "", .allow = (const char *const[]){"a.invalid", NULL}};
static const thaw_network_options no_rules = {.size = sizeof no_rules};

static const struct {
    int call;
    const char *words;
} lacks[] = {
    {SCMP_SYS(chroot), "the gateway's jail lacks a required layer: namespaces"},
    {SCMP_SYS(landlock_restrict_self), "the gateway's jail lacks a required layer: Landlock"},
    {SCMP_SYS(prlimit64), "the gateway's jail lacks a required layer: resource limits"},
};

/* Plays a host that lacks something, for this test's process and the helpers that it starts. */
static void make_call_fail(int call)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    ck_assert_int_eq(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), call, 0), 0);
    ck_assert_int_eq(seccomp_load(filter), 0);
    seccomp_release(filter);
}

static int32_t create(uint32_t required_jail, thaw_sandbox **sandbox)
{
    thaw_sandbox_options options = probe_options(1, MEMORY_MIN);
    options.required_jail = required_jail;
    options.network = &rules;
    return thaw_sandbox_create(store, &options, sandbox, &error);
}

START_TEST(a_replacement_names_the_layer_that_it_lacks)
{
    thaw_sandbox *sandbox;
    assert_ok(create(THAW_JAIL_ALL, &sandbox));
    assert_ok(thaw_network_set(sandbox, &no_rules, PATIENCE_MS, &error));
    make_call_fail(lacks[_i].call);
    assert_fails(thaw_network_set(sandbox, &rules, PATIENCE_MS, &error), THAW_E_UNSUPPORTED,
                 lacks[_i].words);
    assert_ok(thaw_sandbox_check(sandbox, &error));
    thaw_sandbox_destroy(sandbox);
}
END_TEST

/* The monitor has no need of chroot, so its own jail stays whole. */
START_TEST(a_start_a_fork_and_a_resume_fail_only_for_a_required_layer)
{
    thaw_sandbox *sandbox, *other;
    const char *words = lacks[0].words;
    assert_ok(create(THAW_JAIL_ALL, &sandbox));
    make_call_fail(lacks[0].call);

    assert_fails(create(THAW_JAIL_NAMESPACES, &other), THAW_E_UNSUPPORTED, words);
    assert_fails(thaw_sandbox_fork(sandbox, 1, &other, PATIENCE_MS, &error), THAW_E_UNSUPPORTED,
                 words);
    assert_ok(thaw_sandbox_suspend(sandbox, "box", PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
    assert_fails(thaw_sandbox_open(store, "box", NULL, &other, &error), THAW_E_UNSUPPORTED, words);

    assert_ok(create(THAW_JAIL_ALL & ~THAW_JAIL_NAMESPACES, &other));
    thaw_sandbox_destroy(other);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = probe_suite("the gateway's jail", &tests);
    tcase_add_loop_test(tests, a_replacement_names_the_layer_that_it_lacks, 0, COUNT_OF(lacks));
    tcase_add_test(tests, a_start_a_fork_and_a_resume_fail_only_for_a_required_layer);
    return suite;
}
