/* What the monitor asks of KVM for its vCPUs, and how it explains their exits. */
#include <string.h>

#include "tests/support/fake_kvm.h"
#include "tests/support/suite.h"
#include "vmm/exit_reason.h"

static struct kvm_run run;
static struct vcpu stopped = {.run = &run};

#define EXPLAINED_AS(words)                                                                        \
    REQUIRE_FAILURE(exit_reason_explain(&stopped, error), THAW_E_STOPPED, words)

START_TEST(a_failed_entry_tells_the_hardwares_reason_and_the_guests_address)
{
    run.exit_reason = KVM_EXIT_FAIL_ENTRY;
    run.fail_entry.hardware_entry_failure_reason = 0x80000021;
    run.fail_entry.cpu = 3;
    EXPLAINED_AS("CPU 3 refused to enter the guest at address 0xabc0 (hardware reason 0x80000021)");
    run.exit_reason = KVM_EXIT_UNKNOWN;
    EXPLAINED_AS("0xabc0 for a cause that KVM does not know (hardware reason 0x80000021)");
    run.exit_reason = KVM_EXIT_DEBUG;
    EXPLAINED_AS("0xabc0 with KVM's exit 4");
}
END_TEST

START_TEST(an_internal_error_tells_its_data)
{
    run.exit_reason = KVM_EXIT_INTERNAL_ERROR;
    run.internal.suberror = KVM_INTERNAL_ERROR_DELIVERY_EV;
    EXPLAINED_AS("at address 0xabc0 (internal error 3, data: none)");
    memset(run.internal.data, UINT8_MAX, sizeof run.internal.data);
    run.internal.data[0] = 0x31;
    run.internal.ndata = 2;
    EXPLAINED_AS("data: 0x31 0xffffffffffffffff)");
    run.internal.ndata = UINT32_MAX;
    EXPLAINED_AS("0xffffffffffffffff)");
}
END_TEST

#ifdef __x86_64__
#define CAP_PMU_CAPABILITY 212
#define AVX2 (1U << 5)
#define RTM (1U << 11)
#define MD_CLEAR (1U << 10)
#define SSBD (1U << 31)
#define AMD_IBPB (1U << 12)

static bool counters_are_off, has_tss;

static void note_set_up(unsigned long request, const void *argument)
{
    const struct kvm_enable_cap *capability = argument;
    if (request == KVM_ENABLE_CAP && capability->cap == CAP_PMU_CAPABILITY)
        counters_are_off = capability->args[0] == 1;
    has_tss |= request == KVM_SET_TSS_ADDR;
    ck_assert(request != KVM_CREATE_VCPU || (counters_are_off && has_tss));
}

static struct vm *new_vm(void)
{
    static struct vm vm = {.cpu_count = 1};
    REQUIRE_OK(vm_create(&vm, error));
    return &vm;
}

START_TEST(counters_are_switched_off_and_the_tss_is_placed_before_any_vcpu)
{
    watch_kvm = note_set_up;
    new_vm();
    ck_assert(counters_are_off && has_tss);
}
END_TEST

START_TEST(another_tsc_rate_needs_a_host_that_scales)
{
    fake_kvm_is_old = _i;
    struct vm *vm = new_vm();
    struct buffer state = {0};
    REQUIRE_OK(cpuid_for_host(vm->kvm, &vm->arch->cpuid, error));
    vm->arch->tsc_khz = 2 * TSC_KHZ;
    REQUIRE_OK(arch_save(vm, &state, error));
    vm->arch->tsc_khz = TSC_KHZ;
    struct decoder saved = {.data = state.data, .length = state.length};
    if (fake_kvm_is_old)
        REQUIRE_FAILURE(arch_load(vm, &saved, true, error), THAW_E_INCOMPATIBLE, "scaled");
    else
        REQUIRE_OK(arch_load(vm, &saved, true, error));
    buffer_free(&state);
}
END_TEST

static const struct cpuid_table *cpu_with(uint32_t ebx, uint32_t edx, uint32_t amd_ebx)
{
    static struct cpuid_table tables[2];
    static size_t count;
    struct cpuid_table *table = &tables[count++ % COUNT_OF(tables)];
    *table = (struct cpuid_table){
        .count = 2,
        .entries = {
            {.function = 7, .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX, .ebx = ebx, .edx = edx},
            {.function = 0x80000008, .ebx = amd_ebx}}};
    return table;
}

START_TEST(a_host_update_may_take_mitigations_and_what_a_boot_never_saw)
{
    struct cpuid_table booted = *cpu_with(AVX2 | RTM, MD_CLEAR | SSBD, AMD_IBPB);
    cpuid_hide_needless(&booted);
    REQUIRE_OK(cpuid_check(&booted, cpu_with(AVX2, 0, 0), error));
    REQUIRE_FAILURE(cpuid_check(&booted, cpu_with(0, MD_CLEAR | SSBD, AMD_IBPB), error),
                    THAW_E_INCOMPATIBLE, "EBX bits 0x20");
}
END_TEST

START_TEST(a_snapshot_that_saw_what_is_now_hidden_still_restores_and_resets)
{
    struct cpuid_table earlier = *cpu_with(AVX2 | RTM, 0, 0);
    REQUIRE_OK(cpuid_check(&earlier, cpu_with(AVX2 | RTM, 0, 0), error));
    REQUIRE_OK(cpuid_check_reset(&earlier, cpu_with(AVX2, 0, 0), error));
    REQUIRE_OK(cpuid_check_reset(cpu_with(AVX2, 0, 0), &earlier, error));
    REQUIRE_FAILURE(cpuid_check_reset(&earlier, cpu_with(0, 0, 0), error), THAW_E_INCOMPATIBLE,
                    "EBX bits 0x20");
}
END_TEST
#endif

Suite *test_suite(void)
{
    Suite *suite = suite_create("vCPU");
    TCase *tests = tcase_create("vCPU");
    tcase_add_test(tests, a_failed_entry_tells_the_hardwares_reason_and_the_guests_address);
    tcase_add_test(tests, an_internal_error_tells_its_data);
#ifdef __x86_64__
    tcase_add_test(tests, counters_are_switched_off_and_the_tss_is_placed_before_any_vcpu);
    tcase_add_loop_test(tests, another_tsc_rate_needs_a_host_that_scales, 0, 2);
    tcase_add_test(tests, a_host_update_may_take_mitigations_and_what_a_boot_never_saw);
    tcase_add_test(tests, a_snapshot_that_saw_what_is_now_hidden_still_restores_and_resets);
#endif
    suite_add_tcase(suite, tests);
    return suite;
}
