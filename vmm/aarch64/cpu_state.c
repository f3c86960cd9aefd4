/* One vCPU's registers: all that KVM lists, each whole, and in the order in which it lists them. */
#include "vmm/aarch64/arm.h"

#include <inttypes.h>
#include <string.h>

#define MPIDR_EL1 ARM64_SYS_REG(3, 0, 0, 0, 5)
#define AFFINITY_MASK 0xffffff
#define REGISTERS_MAX 2048
#define REGISTER_SIZE_MAX 256 /* an SVE vector */

/* After these come `register_count` pairs of an id and that register's bytes. */
#define CPU_FIELDS(FIELD)                                                                          \
    FIELD(struct kvm_mp_state, mp_state, )                                                         \
    FIELD(struct kvm_vcpu_events, events, )                                                        \
    FIELD(uint64_t, vector_lengths, [KVM_ARM64_SVE_VLS_WORDS]) /* none without SVE */              \
    FIELD(uint32_t, register_count, )
STATE_STRUCT(cpu_state, CPU_FIELDS);
STATE_LAYOUT(cpu_state, CPU_FIELDS);

static size_t register_size(uint64_t id)
{
    return (size_t)1 << ((id & KVM_REG_SIZE_MASK) >> KVM_REG_SIZE_SHIFT);
}

int32_t cpu_get_register(const struct vcpu *cpu, uint64_t id, void *value, thaw_error *error)
{
    struct kvm_one_reg request = {.id = id, .addr = (uintptr_t)value};
    if (ioctl(cpu->fd, KVM_GET_ONE_REG, &request) < 0)
        return fail_errno(error, "cannot read the vCPU's register %#" PRIx64, id);
    return THAW_OK;
}

int32_t cpu_set_register(const struct vcpu *cpu, uint64_t id, uint64_t value, thaw_error *error)
{
    struct kvm_one_reg request = {.id = id, .addr = (uintptr_t)&value};
    TRY_KVM(cpu->fd, KVM_SET_ONE_REG, &request, error);
    return THAW_OK;
}

bool arch_program_counter(const struct vcpu *cpu, uint64_t *address)
{
    return cpu_get_register(cpu, CORE_REGISTER(pc), address, NULL) == THAW_OK;
}

static bool has_sve(const struct vm *vm)
{
    return vm->arch->cpu_model.features[0] & 1U << KVM_ARM_VCPU_SVE;
}

static int32_t reset(const struct vcpu *cpu, thaw_error *error)
{
    struct kvm_vcpu_init model = cpu->vm->arch->cpu_model;
    if (cpu != &cpu->vm->cpus[0])
        model.features[0] |= 1U << KVM_ARM_VCPU_POWER_OFF;
    TRY_KVM(cpu->fd, KVM_ARM_VCPU_INIT, &model, error);
    return THAW_OK;
}

int32_t cpus_create(struct vm *vm, thaw_error *error)
{
    struct arch *arch = vm->arch;
    arch->cpu_model.features[0] |= 1U << KVM_ARM_VCPU_PSCI_0_2;
    if (ioctl(vm->fd, KVM_CHECK_EXTENSION, KVM_CAP_ARM_SVE) > 0)
        arch->cpu_model.features[0] |= 1U << KVM_ARM_VCPU_SVE;

    for (uint32_t i = 0; i < vm->cpu_count; i++) {
        const struct vcpu *cpu = &vm->cpus[i];
        uint64_t mpidr = 0;
        TRY(reset(cpu, error));
        if (has_sve(vm))
            TRY_KVM(cpu->fd, KVM_ARM_VCPU_FINALIZE, &(int){KVM_ARM_VCPU_SVE}, error);
        TRY(cpu_get_register(cpu, MPIDR_EL1, &mpidr, error));
        arch->affinities[i] = mpidr & AFFINITY_MASK;
    }
    return THAW_OK;
}

static int32_t get_vector_lengths(const struct vcpu *cpu, uint64_t *lengths, thaw_error *error)
{
    return has_sve(cpu->vm) ? cpu_get_register(cpu, KVM_REG_ARM64_SVE_VLS, lengths, error)
                            : THAW_OK;
}

int32_t cpu_save(const struct vcpu *cpu, struct buffer *encoder, thaw_error *error)
{
    struct {
        uint64_t count; /* with the next, a struct kvm_reg_list */
        uint64_t ids[REGISTERS_MAX];
    } list = {.count = REGISTERS_MAX};
    struct cpu_state state = {0};
    TRY_KVM(cpu->fd, KVM_GET_REG_LIST, &list, error);
    TRY_KVM(cpu->fd, KVM_GET_MP_STATE, &state.mp_state, error);
    TRY_KVM(cpu->fd, KVM_GET_VCPU_EVENTS, &state.events, error);
    TRY(get_vector_lengths(cpu, state.vector_lengths, error));
    state.register_count = (uint32_t)list.count;
    encode_state(encoder, &cpu_state_layout, &state);

    for (const uint64_t *id = list.ids; id < list.ids + list.count; id++) {
        uint8_t value[REGISTER_SIZE_MAX] = {0};
        if (register_size(*id) > sizeof value)
            return fail(error, THAW_E_UNSUPPORTED, "register %#" PRIx64 " is too large", *id);
        TRY(cpu_get_register(cpu, *id, value, error));
        encode_u64(encoder, *id);
        encode_bytes(encoder, value, register_size(*id));
    }
    return THAW_OK;
}

static int32_t load_register(const struct vcpu *cpu, struct decoder *decoder, thaw_error *error)
{
    uint64_t id = decode_u64(decoder);
    struct decoder value = decode_bytes(decoder);
    if (decoder->failed || value.length != register_size(id))
        return fail(error, THAW_E_CORRUPT, "the snapshot's vCPU registers are damaged");
    if (id == KVM_REG_ARM64_SVE_VLS) /* fixed since the vCPU was made */
        return THAW_OK;
    struct kvm_one_reg request = {.id = id, .addr = (uintptr_t)value.data};
    if (ioctl(cpu->fd, KVM_SET_ONE_REG, &request) < 0)
        return fail(error, THAW_E_INCOMPATIBLE,
                    "the snapshot was made with another CPU model, or with features that this "
                    "host lacks: KVM refuses its register %#" PRIx64,
                    id);
    return THAW_OK;
}

int32_t cpu_load(const struct vcpu *cpu, struct decoder *decoder, thaw_error *error)
{
    struct cpu_state state;
    uint64_t lengths[KVM_ARM64_SVE_VLS_WORDS] = {0};
    TRY(decode_state(decoder, &cpu_state_layout, &state, error));
    TRY(get_vector_lengths(cpu, lengths, error));
    if (memcmp(lengths, state.vector_lengths, sizeof lengths) != 0)
        return fail(error, THAW_E_INCOMPATIBLE,
                    "the snapshot's CPU and this one differ in their SVE vector lengths");
    /* This forgets pending exceptions, and has KVM invalidate the instruction cache. */
    if (cpu->vm->has_run)
        TRY(reset(cpu, error));
    /* The counter is one of them, and goes on from its saved value. guest-init sets the date. */
    for (uint32_t i = 0; i < state.register_count; i++)
        TRY(load_register(cpu, decoder, error));
    TRY_KVM(cpu->fd, KVM_SET_MP_STATE, &state.mp_state, error);
    TRY_KVM(cpu->fd, KVM_SET_VCPU_EVENTS, &state.events, error);
    return THAW_OK;
}
