/* Model-specific registers: all that KVM lists, less those of hidden features, and the MTRRs. */
#include "vmm/x86_64/x86.h"

#include <asm/kvm_para.h>

#define MSR_TSC 0x10
#define MSR_MISC_ENABLE 0x1a0
#define MSR_MTRR_DEFAULT 0x2ff
#define MSR_TSC_DEADLINE 0x6e0
#define FAST_STRINGS 0x1
#define MTRRS_ON_AND_WRITE_BACK 0x806
#define LONG_AGO 1 /* a deadline of 0 would switch the timer off */
#define LISTED_MAX 1024
#define TSC_DETOUR_MS (3600 * MS_PER_SECOND)

struct range {
    uint32_t first;
    uint32_t last;
};

static const struct range left_out[] = {
    {0x11, 0x12},             /* kvm-clock's old numbers */
    {0x3a, 0x3a},             /* feature control */
    {0x8c, 0x8f},             /* SGX */
    {0x9e, 0x9e},             /* SMM */
    {0xc1, 0xd8},             /* performance counters */
    {0xe1, 0xe1},             /* the wait instructions */
    {0x17a, 0x17b},           /* machine checks */
    {0x186, 0x197},           /* performance counters */
    {0x1d9, 0x1de},           /* branch records */
    {0x309, 0x3f7},           /* performance counters */
    {0x480, 0x493},           /* VMX */
    {0x4d0, 0x4d0},           /* machine checks */
    {0x560, 0x600},           /* processor trace, debug store */
    {0x40000000, 0x400001ff}, /* Hyper-V */
    {0xc0000104, 0xc0000104}, /* SVM */
    {0xc0000300, 0xc0000303}, /* performance counters */
    {0xc0010000, 0xc0010007}, /* performance counters */
    {0xc0010114, 0xc0010117}, /* SVM */
    {0xc0010200, 0xc001020b}, /* performance counters */
    /* Writing it makes KVM store the date in guest memory. Linux reads that only as it boots. */
    {MSR_KVM_WALL_CLOCK_NEW, MSR_KVM_WALL_CLOCK_NEW},
    /* It goes last, since it is armed against the TSC. */
    {MSR_TSC_DEADLINE, MSR_TSC_DEADLINE},
};

static const struct range unlisted[] = {
    {0x200, 0x20f}, /* variable MTRRs */
    {0x250, 0x250}, /* fixed MTRRs */
    {0x258, 0x259},
    {0x268, 0x26f},
    {MSR_MTRR_DEFAULT, MSR_MTRR_DEFAULT},
    {MSR_TSC_DEADLINE, MSR_TSC_DEADLINE},
};

struct one_msr {
    uint32_t count;
    uint32_t padding;
    struct kvm_msr_entry entry;
};

int32_t msrs_for_boot(const struct vcpu *cpu, thaw_error *error)
{
    struct one_msr misc = {.count = 1, .entry.index = MSR_MISC_ENABLE};
    TRY_KVM(cpu->fd, KVM_GET_MSRS, &misc, error);
    misc.entry.data |= FAST_STRINGS;
    struct msr_list list = {
        .count = 2,
        .entries = {misc.entry, {.index = MSR_MTRR_DEFAULT, .data = MTRRS_ON_AND_WRITE_BACK}},
    };
    return msrs_load(cpu, &list, error);
}

int32_t msrs_expire_deadline(const struct vcpu *cpu, thaw_error *error)
{
    struct one_msr deadline = {.count = 1, .entry = {.index = MSR_TSC_DEADLINE, .data = LONG_AGO}};
    TRY_KVM(cpu->fd, KVM_SET_MSRS, &deadline, error);
    return THAW_OK;
}

static bool is_left_out(uint32_t index)
{
    for (size_t i = 0; i < COUNT_OF(left_out); i++) {
        if (index >= left_out[i].first && index <= left_out[i].last)
            return true;
    }
    return false;
}

static int32_t save_one(const struct vcpu *cpu, uint32_t index, struct msr_list *list,
                        thaw_error *error)
{
    struct one_msr msr = {.count = 1, .entry.index = index};
    /* KVM lists what the host has, and refuses to read what this guest does not. */
    if (ioctl(cpu->fd, KVM_GET_MSRS, &msr) != 1)
        return THAW_OK;
    if (list->count == MSRS_MAX)
        return fail(error, THAW_E_UNSUPPORTED, "this CPU has more than %d MSRs to save", MSRS_MAX);
    list->entries[list->count++] = msr.entry;
    return THAW_OK;
}

/* A timer that expired in the pause reads as 0, yet is not delivered. A spare tick does no harm. */
static void keep_expired_deadline(struct msr_list *list)
{
    uint64_t tsc = 0;
    for (struct kvm_msr_entry *msr = list->entries; msr < list->entries + list->count; msr++) {
        if (msr->index == MSR_TSC)
            tsc = msr->data;
        if (msr->index == MSR_TSC_DEADLINE && msr->data == 0)
            msr->data = tsc;
    }
}

int32_t msrs_save(const struct vcpu *cpu, struct msr_list *list, thaw_error *error)
{
    struct {
        uint32_t count;
        uint32_t indices[LISTED_MAX];
    } listed = {.count = LISTED_MAX};
    TRY_KVM(cpu->vm->kvm, KVM_GET_MSR_INDEX_LIST, &listed, error);
    for (uint32_t i = 0; i < listed.count; i++) {
        if (!is_left_out(listed.indices[i]))
            TRY(save_one(cpu, listed.indices[i], list, error));
    }
    for (size_t i = 0; i < COUNT_OF(unlisted); i++) {
        for (uint32_t index = unlisted[i].first; index <= unlisted[i].last; index++)
            TRY(save_one(cpu, index, list, error));
    }
    keep_expired_deadline(list);
    return THAW_OK;
}

/*
 * KVM takes a TSC within a second of the running one as a wish to keep the vCPUs in step, and then
 * ignores its value. Before Linux 6.7 that holds for a new VM too, whose TSC is near 0. A detour
 * over a distant value makes the saved one count. The other vCPUs then fall in step with the first.
 */
static int32_t move_tsc_away(const struct vcpu *cpu, const struct msr_list *list, thaw_error *error)
{
    for (const struct kvm_msr_entry *msr = list->entries; msr < list->entries + list->count;
         msr++) {
        if (msr->index != MSR_TSC)
            continue;
        struct one_msr distant = {.count = 1, .entry = *msr};
        distant.entry.data += (uint64_t)cpu->vm->arch->tsc_khz * TSC_DETOUR_MS;
        TRY_KVM(cpu->fd, KVM_SET_MSRS, &distant, error);
    }
    return THAW_OK;
}

int32_t msrs_load(const struct vcpu *cpu, const struct msr_list *list, thaw_error *error)
{
    if (list->count > MSRS_MAX)
        return fail(error, THAW_E_CORRUPT, "the snapshot has too many MSRs");
    if (cpu == &cpu->vm->cpus[0])
        TRY(move_tsc_away(cpu, list, error));
    /* KVM stops at the first that it refuses, and returns how many it set. */
    int accepted = ioctl(cpu->fd, KVM_SET_MSRS, list);
    for (uint32_t i = (uint32_t)MAX(accepted, 0); i < list->count; i++) {
        struct one_msr msr = {.count = 1, .entry = list->entries[i]};
        /* One that holds 0 was never used, so it need not exist here. */
        if (ioctl(cpu->fd, KVM_SET_MSRS, &msr) != 1 && msr.entry.data != 0)
            return fail(error, THAW_E_INCOMPATIBLE, "this host's KVM refuses %#llx in MSR %#x",
                        msr.entry.data, msr.entry.index);
    }
    return THAW_OK;
}
