/* The CPU that the guest sees: the host's, less whatever has state that we do not save. */
#include "vmm/x86_64/x86.h"

#include <asm/kvm_para.h>
#include <string.h>

#define BIT(number) (1U << (number))

enum leaf {
    VENDOR = 0x0,
    FEATURES = 0x1,
    CACHES = 0x4,
    POWER = 0x6,
    MORE_FEATURES = 0x7,
    COUNTERS = 0xa,
    TOPOLOGY = 0xb,
    XSAVE = 0xd,
    TOPOLOGY_V2 = 0x1f,
};
#define AMD_FEATURES 0x80000001
#define AMD_POWER 0x80000007
#define AMD_SIZES 0x80000008
#define AMD_SVM 0x8000000a
#define AMD_CACHES 0x8000001d
#define AMD_TOPOLOGY 0x8000001e
#define AMD_COUNTERS 0x80000022

enum reg {
    EAX,
    EBX,
    ECX,
    EDX
};

#define MONITOR BIT(3)
#define VMX BIT(5)
#define PERF_CAPABILITIES BIT(15)
#define X2APIC BIT(21)
#define TSC_DEADLINE BIT(24)
#define HYPERVISOR BIT(31)
#define MACHINE_CHECK (BIT(7) | BIT(14))
#define MANY_THREADS BIT(28)
#define TIMER_ALWAYS_RUNS BIT(2)
#define SGX BIT(2)
#define PROCESSOR_TRACE BIT(25)
#define WAIT_INSTRUCTIONS BIT(5)
#define SGX_LAUNCH BIT(30)
#define ARCH_LBR BIT(19)
#define AMX (BIT(22) | BIT(24) | BIT(25))
#define SVM BIT(2)
#define AMD_TOPOLOGY_AND_COUNTERS (BIT(22) | BIT(23))
#define INVARIANT_TSC BIT(8)
#define CACHE_SHARING 0xffffc000
#define THREAD_COUNT_AND_ID 0xffff0000
#define ONE_THREAD BIT(16)
#define APIC_ID_SHIFT 24
#define PHYSICAL_ADDRESS_BITS 0xff
#define DEBUG_STORE BIT(21)
#define DEBUG_STORE_VARIANTS (BIT(2) | BIT(4))
#define TSX (BIT(4) | BIT(11))
#define TSX_CONTROLS (BIT(11) | BIT(13) | BIT(16))
#define MPX BIT(14)
#define MPX_STATE (BIT(3) | BIT(4))
#define AMX_FP16 BIT(21)
#define AMX_COMPLEX BIT(8)
/* Controls of speculation, and word of which flaws a CPU lacks. Updates add and remove them. */
#define INTEL_MITIGATIONS (BIT(9) | BIT(10) | 0xfc000000)
#define AMD_MITIGATIONS (BIT(12) | 0x000fc000 | 0x07000000 | 0x70000000)

/* Asynchronous page faults are left out: one that is in flight would never finish in a clone. */
#define PARAVIRTUAL_FEATURES                                                                       \
    (BIT(KVM_FEATURE_CLOCKSOURCE2) | BIT(KVM_FEATURE_CLOCKSOURCE_STABLE_BIT) |                     \
     BIT(KVM_FEATURE_NOP_IO_DELAY) | BIT(KVM_FEATURE_PV_EOI) | BIT(KVM_FEATURE_PV_UNHALT) |        \
     BIT(KVM_FEATURE_PV_SEND_IPI) | BIT(KVM_FEATURE_STEAL_TIME) | BIT(KVM_FEATURE_PV_TLB_FLUSH) |  \
     BIT(KVM_FEATURE_PV_SCHED_YIELD))

static const struct edit {
    uint32_t leaf;
    enum reg reg;
    uint32_t clear;
    uint32_t set;
} edits[] = {
    {FEATURES, ECX, MONITOR | VMX | PERF_CAPABILITIES, X2APIC | TSC_DEADLINE | HYPERVISOR},
    {FEATURES, EDX, MACHINE_CHECK | MANY_THREADS, 0},
    {POWER, EAX, 0, TIMER_ALWAYS_RUNS},
    {MORE_FEATURES, EBX, SGX | PROCESSOR_TRACE, 0},
    {MORE_FEATURES, ECX, WAIT_INSTRUCTIONS | SGX_LAUNCH, 0},
    {MORE_FEATURES, EDX, ARCH_LBR | AMX, 0},
    {KVM_CPUID_FEATURES, EAX, ~PARAVIRTUAL_FEATURES, 0},
    {AMD_FEATURES, ECX, SVM | AMD_TOPOLOGY_AND_COUNTERS, 0},
    /* Without it Linux keeps to kvm-clock, which goes on smoothly on any host. */
    {AMD_POWER, EDX, INVARIANT_TSC, 0},
    /* Each vCPU is a package of its own. */
    {FEATURES, EBX, THREAD_COUNT_AND_ID, ONE_THREAD},
    {CACHES, EAX, CACHE_SHARING, 0},
    {AMD_CACHES, EAX, CACHE_SHARING, 0},
    {AMD_SIZES, ECX, UINT32_MAX, 0},
};

static const uint32_t blank_leaves[] = {COUNTERS, TOPOLOGY,     TOPOLOGY_V2,
                                        AMD_SVM,  AMD_TOPOLOGY, AMD_COUNTERS};

/* The registers in which a set bit is something that the guest may have come to rely on. */
static const struct feature_word {
    uint32_t leaf;
    uint32_t index;
    enum reg reg;
    uint32_t needless; /* hidden from a boot, but still there for a snapshot that has them */
    uint32_t optional; /* a snapshot runs without them */
} feature_words[] = {
    {FEATURES, 0, ECX, DEBUG_STORE_VARIANTS, DEBUG_STORE_VARIANTS},
    {FEATURES, 0, EDX, DEBUG_STORE, DEBUG_STORE},
    {MORE_FEATURES, 0, EBX, TSX | MPX, 0},
    {MORE_FEATURES, 0, ECX, 0, 0},
    {MORE_FEATURES, 0, EDX, TSX_CONTROLS, INTEL_MITIGATIONS},
    {MORE_FEATURES, 1, EAX, AMX_FP16, AMX_FP16},
    {MORE_FEATURES, 1, EDX, AMX_COMPLEX, AMX_COMPLEX},
    {XSAVE, 0, EAX, MPX_STATE, 0},
    {XSAVE, 1, EAX, 0, 0},
    {XSAVE, 1, ECX, 0, 0},
    {AMD_FEATURES, 0, ECX, 0, 0},
    {AMD_FEATURES, 0, EDX, 0, 0},
    {AMD_SIZES, 0, EBX, 0, AMD_MITIGATIONS},
    {KVM_CPUID_FEATURES, 0, EAX, 0, 0},
    {COUNTERS, 0, EAX, 0, 0},
    {AMD_COUNTERS, 0, EAX, 0, 0},
};

static uint32_t *register_of(struct kvm_cpuid_entry2 *entry, enum reg reg)
{
    uint32_t *registers[] = {&entry->eax, &entry->ebx, &entry->ecx, &entry->edx};
    return registers[reg];
}

static void edit_entry(struct kvm_cpuid_entry2 *entry)
{
    for (size_t i = 0; i < COUNT_OF(blank_leaves); i++) {
        if (entry->function == blank_leaves[i])
            entry->eax = entry->ebx = entry->ecx = entry->edx = 0;
    }
    if (entry->function == MORE_FEATURES && entry->index > 0)
        return;
    for (const struct edit *edit = edits; edit < edits + COUNT_OF(edits); edit++) {
        uint32_t *value = register_of(entry, edit->reg);
        if (entry->function == edit->leaf)
            *value = (*value & ~edit->clear) | edit->set;
    }
}

int32_t cpuid_for_host(int kvm, struct cpuid_table *table, thaw_error *error)
{
    table->count = CPUID_ENTRIES_MAX;
    TRY_KVM(kvm, KVM_GET_SUPPORTED_CPUID, table, error);
    for (uint32_t i = 0; i < table->count; i++)
        edit_entry(&table->entries[i]);
    return THAW_OK;
}

static bool answers(const struct kvm_cpuid_entry2 *entry, uint32_t leaf, uint32_t index)
{
    bool heeds_index = entry->flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
    return entry->function == leaf && (entry->index == index || !heeds_index);
}

void cpuid_hide_needless(struct cpuid_table *table)
{
    for (uint32_t i = 0; i < table->count; i++) {
        for (size_t j = 0; j < COUNT_OF(feature_words); j++) {
            const struct feature_word *word = &feature_words[j];
            if (answers(&table->entries[i], word->leaf, word->index))
                *register_of(&table->entries[i], word->reg) &= ~word->needless;
        }
    }
}

/* The bits of every entry that KVM might answer with, since a crafted table can have several. */
static uint32_t look_up(const struct cpuid_table *table, uint32_t leaf, uint32_t index,
                        enum reg reg)
{
    uint32_t bits = 0;
    for (uint32_t i = 0; i < table->count; i++) {
        struct kvm_cpuid_entry2 entry = table->entries[i];
        if (answers(&entry, leaf, index))
            bits |= *register_of(&entry, reg);
    }
    return bits;
}

int32_t cpuid_check(const struct cpuid_table *saved, const struct cpuid_table *host,
                    thaw_error *error)
{
    static const char *const register_names[] = {"EAX", "EBX", "ECX", "EDX"};
    if (look_up(saved, VENDOR, 0, EBX) != look_up(host, VENDOR, 0, EBX))
        return fail(error, THAW_E_INCOMPATIBLE, "the snapshot was made on another vendor's CPU");
    for (size_t i = 0; i < COUNT_OF(feature_words); i++) {
        const struct feature_word *word = &feature_words[i];
        uint32_t missing = look_up(saved, word->leaf, word->index, word->reg) &
                           ~look_up(host, word->leaf, word->index, word->reg) & ~word->optional;
        if (missing)
            return fail(error, THAW_E_INCOMPATIBLE,
                        "the snapshot was made on a CPU with features that this one lacks "
                        "(CPUID leaf %#x.%u, %s bits %#x)",
                        word->leaf, word->index, register_names[word->reg], missing);
    }
    uint32_t saved_bits = look_up(saved, AMD_SIZES, 0, EAX) & PHYSICAL_ADDRESS_BITS;
    uint32_t host_bits = look_up(host, AMD_SIZES, 0, EAX) & PHYSICAL_ADDRESS_BITS;
    if (saved_bits > host_bits)
        return fail(error, THAW_E_INCOMPATIBLE,
                    "the snapshot was made on a CPU with %u address bits, and this one has %u",
                    saved_bits, host_bits);
    return THAW_OK;
}

int32_t cpuid_check_reset(const struct cpuid_table *saved, const struct cpuid_table *running,
                          thaw_error *error)
{
    if (saved->count == running->count &&
        memcmp(saved->entries, running->entries, saved->count * sizeof saved->entries[0]) == 0)
        return THAW_OK;
    struct cpuid_table needed = *saved;
    cpuid_hide_needless(&needed);
    return cpuid_check(&needed, running, error);
}

static void set_apic_id(struct cpuid_table *table, uint32_t id)
{
    for (uint32_t i = 0; i < table->count; i++) {
        struct kvm_cpuid_entry2 *entry = &table->entries[i];
        if (entry->function == FEATURES)
            entry->ebx = (entry->ebx & (BIT(APIC_ID_SHIFT) - 1)) | id << APIC_ID_SHIFT;
        else if (entry->function == TOPOLOGY || entry->function == TOPOLOGY_V2)
            entry->edx = id;
    }
}

int32_t cpuid_apply(struct vm *vm, thaw_error *error)
{
    /* Downwards, which leaves the table as vCPU 0 has it. */
    for (uint32_t i = vm->cpu_count; i-- > 0;) {
        set_apic_id(&vm->arch->cpuid, i);
        TRY_KVM(vm->cpus[i].fd, KVM_SET_CPUID2, &vm->arch->cpuid, error);
    }
    return THAW_OK;
}
