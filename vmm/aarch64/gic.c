/* KVM's GICv3. It has no ITS, so none of its state lies in guest memory. */
#include "vmm/aarch64/arm.h"

#include <inttypes.h>

#define WORD_SIZE 4
#define WORD_BITS 32

/* From a register that sets bits to the one that clears them. */
#define CLEARING_OFFSET 0x80
#define SGI_FRAME 0x10000

struct span {
    uint32_t group;
    uint32_t first;
    uint32_t count;
    enum {
        PLAIN,
        ONLY_SETS_BITS,
        MAY_BE_ABSENT,
    } kind;
};

/* A table of the distributor with `bits` for each interrupt. The private ones' part is unused. */
#define SHARED(offset, bits)                                                                       \
    KVM_DEV_ARM_VGIC_GRP_DIST_REGS, (offset) + PRIVATE_INTERRUPTS *(bits) / WORD_BITS *WORD_SIZE,  \
        SHARED_INTERRUPTS *(bits) / WORD_BITS
#define PRIVATE(offset, bits)                                                                      \
    KVM_DEV_ARM_VGIC_GRP_REDIST_REGS, SGI_FRAME + (offset), PRIVATE_INTERRUPTS *(bits) / WORD_BITS
#define INTERFACE(crn, crm, op2)                                                                   \
    KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS,                                                              \
        ARM64_SYS_REG(3, 0, crn, crm, op2) & KVM_DEV_ARM_VGIC_SYSREG_INSTR_MASK

enum {
    CTLR = 0x0,
    IIDR = 0x8,
    IGROUPR = 0x80,
    ISENABLER = 0x100,
    ISPENDR = 0x200,
    ISACTIVER = 0x300,
    IPRIORITYR = 0x400,
    ICFGR = 0xc00,
    IROUTER = 0x6000,
};

/* These two orders are a stored format. An interrupt's settings precede its state. */
static const struct span distributor[] = {
    {KVM_DEV_ARM_VGIC_GRP_DIST_REGS, IIDR, 1, PLAIN}, /* first: it chooses how the rest behave */
    {KVM_DEV_ARM_VGIC_GRP_DIST_REGS, CTLR, 1, PLAIN},
    {SHARED(IGROUPR, 1), PLAIN},
    {SHARED(IROUTER, 64), PLAIN},
    {SHARED(ICFGR, 2), PLAIN},
    {SHARED(IPRIORITYR, 8), PLAIN},
    {SHARED(ISENABLER, 1), ONLY_SETS_BITS},
    {KVM_DEV_ARM_VGIC_GRP_LEVEL_INFO, PRIVATE_INTERRUPTS, 1, PLAIN},
    {SHARED(ISPENDR, 1), PLAIN},
    {SHARED(ISACTIVER, 1), ONLY_SETS_BITS},
};

static const struct span each_cpu[] = {
    {PRIVATE(IGROUPR, 1), PLAIN},
    {PRIVATE(ICFGR, 2), PLAIN},
    {PRIVATE(IPRIORITYR, 8), PLAIN},
    {PRIVATE(ISENABLER, 1), ONLY_SETS_BITS},
    {KVM_DEV_ARM_VGIC_GRP_LEVEL_INFO, 0, 1, PLAIN},
    {PRIVATE(ISPENDR, 1), PLAIN},
    {PRIVATE(ISACTIVER, 1), ONLY_SETS_BITS},
    {INTERFACE(12, 12, 4), 4, PLAIN},        /* ICC_CTLR, ICC_SRE and ICC_IGRPEN0 and 1 */
    {INTERFACE(4, 6, 0), 1, PLAIN},          /* ICC_PMR */
    {INTERFACE(12, 8, 3), 1, PLAIN},         /* ICC_BPR0 */
    {INTERFACE(12, 12, 3), 1, PLAIN},        /* ICC_BPR1 */
    {INTERFACE(12, 8, 4), 4, MAY_BE_ABSENT}, /* ICC_AP0Rn, as many as the priorities need */
    {INTERFACE(12, 9, 0), 4, MAY_BE_ABSENT}, /* ICC_AP1Rn */
};

/* KVM uses the low half of `value` for a register of one word. */
static bool access_gic(const struct vm *vm, unsigned long request, uint32_t group, uint64_t name,
                       void *value)
{
    struct kvm_device_attr attribute = {.group = group, .attr = name, .addr = (uintptr_t)value};
    return ioctl(vm->arch->gic, request, &attribute) == 0;
}

static bool set(const struct vm *vm, uint32_t group, uint64_t name, uint64_t value)
{
    return access_gic(vm, KVM_SET_DEVICE_ATTR, group, name, &value);
}

int32_t gic_create(struct vm *vm, thaw_error *error)
{
    struct kvm_create_device device = {.type = KVM_DEV_TYPE_ARM_VGIC_V3};
    if (ioctl(vm->fd, KVM_CREATE_DEVICE, &device) < 0)
        return errno == ENODEV ? fail(error, THAW_E_NO_KVM, "this host's KVM has no GICv3")
                               : fail_errno(error, "cannot create the GIC");
    vm->arch->gic = (int)device.fd;
    if (!set(vm, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_DIST, DISTRIBUTOR_ADDRESS) ||
        !set(vm, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_REDIST, REDISTRIBUTORS_ADDRESS) ||
        !set(vm, KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0, PRIVATE_INTERRUPTS + SHARED_INTERRUPTS) ||
        !set(vm, KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, 0))
        return fail_errno(error, "cannot set up the GIC");
    return THAW_OK;
}

typedef int32_t visitor(const struct vm *vm, const struct span *span, uint64_t name, void *codec,
                        thaw_error *error);

static int32_t visit_spans(const struct vm *vm, const struct span *spans, size_t count,
                           uint64_t affinity, visitor *visit, void *codec, thaw_error *error)
{
    for (const struct span *span = spans; span < spans + count; span++) {
        uint32_t step = span->group == KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS ? 1 : WORD_SIZE;
        uint64_t first = affinity << KVM_DEV_ARM_VGIC_V3_MPIDR_SHIFT | span->first;
        for (uint64_t i = 0; i < span->count; i++)
            TRY(visit(vm, span, first + i * step, codec, error));
    }
    return THAW_OK;
}

static int32_t visit_all(const struct vm *vm, visitor *visit, void *codec, thaw_error *error)
{
    const uint32_t *affinities = vm->arch->affinities;
    TRY(visit_spans(vm, distributor, COUNT_OF(distributor), affinities[0], visit, codec, error));
    for (uint32_t i = 0; i < vm->cpu_count; i++)
        TRY(visit_spans(vm, each_cpu, COUNT_OF(each_cpu), affinities[i], visit, codec, error));
    return THAW_OK;
}

static int32_t save_register(const struct vm *vm, const struct span *span, uint64_t name,
                             void *encoder, thaw_error *error)
{
    uint64_t value = 0;
    if (!access_gic(vm, KVM_GET_DEVICE_ATTR, span->group, name, &value) &&
        !(span->kind == MAY_BE_ABSENT && errno == EINVAL))
        return fail_errno(error, "cannot read the GIC's register %u:%#" PRIx64, span->group, name);
    encode_u64(encoder, value);
    return THAW_OK;
}

static int32_t load_register(const struct vm *vm, const struct span *span, uint64_t name,
                             void *codec, thaw_error *error)
{
    struct decoder *decoder = codec;
    uint64_t value = decode_u64(decoder);
    if (decoder->failed)
        return fail(error, THAW_E_CORRUPT, "the snapshot's GIC is truncated");
    bool is_set =
        span->kind != ONLY_SETS_BITS || set(vm, span->group, name + CLEARING_OFFSET, ~value);
    is_set = is_set && set(vm, span->group, name, value);
    if (!is_set && !(span->kind == MAY_BE_ABSENT && value == 0))
        return fail(error, THAW_E_INCOMPATIBLE,
                    "the snapshot was made with another GIC: KVM refuses its register %u:%#" PRIx64,
                    span->group, name);
    return THAW_OK;
}

int32_t gic_save(const struct vm *vm, struct buffer *encoder, thaw_error *error)
{
    return visit_all(vm, save_register, encoder, error);
}

int32_t gic_load(const struct vm *vm, struct decoder *decoder, thaw_error *error)
{
    return visit_all(vm, load_register, decoder, error);
}
