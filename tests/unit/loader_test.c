/* Kernels and initrds, good and bad, and on x86-64 the check of a snapshot's CPU. */
#include <string.h>

#include "tests/support/suite.h"
#include "tests/support/volumes.h"
#include "vmm/loader.h"

#define LOW_SIZE (32 * MIB)
#define ADDRESS (2 * MIB)

static struct memory memory;
static struct loaded_kernel kernel;

static struct elf_file {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    char code[8];
} elf = {
    .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
               .e_type = ET_EXEC,
               .e_machine = HOST_ARCHITECTURE,
               .e_entry = ADDRESS + 1,
               .e_phoff = offsetof(struct elf_file, segment),
               .e_phentsize = sizeof elf.segment,
               .e_phnum = 1},
    .segment = {.p_type = PT_LOAD,
                .p_offset = offsetof(struct elf_file, code),
                .p_paddr = ADDRESS,
                .p_filesz = sizeof elf.code,
                .p_memsz = MIB},
    .code = "kernel",
};

static void set_up(void)
{
    struct memory_layout layout = {.low_size = LOW_SIZE, .high_address = 4 * GIB};
    REQUIRE_OK(memory_open(&memory, MEMORY_MIN, &layout, -1, error));
}

static void tear_down(void)
{
    memory_close(&memory);
}

/* Tries `load` with one field changed. */
#define REFUSED_WITH(load, field, value, words)                                                    \
    do {                                                                                           \
        __auto_type kept = (field);                                                                \
        (field) = (value);                                                                         \
        REQUIRE_FAILURE(load(SIZE_MAX, error), THAW_E_INVALID, words);                             \
        (field) = kept;                                                                            \
    } while (0)

static int32_t try_elf(size_t length, thaw_error *error)
{
    AUTO_CLOSE int fd = file_holding(&elf, MIN(length, sizeof elf));
    return load_elf(&memory, fd, MIB, &kernel, error);
}

START_TEST(an_elf_kernel_is_loaded_whole_or_refused)
{
    for (size_t length = 0; length < sizeof elf; length++)
        REQUIRE_FAILURE(try_elf(length, error), THAW_E_INVALID, "kernel");
    REQUIRE_OK(try_elf(sizeof elf, error));
    ck_assert(kernel.entry == ADDRESS + 1 && kernel.end == ADDRESS + MIB);
    ck_assert_str_eq(memory_at(&memory, ADDRESS, 1), "kernel");
}
END_TEST

START_TEST(a_bad_elf_file_is_refused_with_the_reason)
{
    REFUSED_WITH(try_elf, elf.header.e_machine, EM_386, "another architecture");
    REFUSED_WITH(try_elf, elf.header.e_ident[EI_CLASS], ELFCLASS32, "another architecture");
    REFUSED_WITH(try_elf, elf.header.e_type, ET_DYN, "not a kernel");
    REFUSED_WITH(try_elf, elf.header.e_phnum, UINT16_MAX, "not a kernel");
    REFUSED_WITH(try_elf, elf.header.e_phoff, UINT64_MAX, "not a kernel");
    REFUSED_WITH(try_elf, elf.header.e_entry, ADDRESS + sizeof elf.code, "entry");
    REFUSED_WITH(try_elf, elf.segment.p_type, PT_INTERP, "not a kernel");
    REFUSED_WITH(try_elf, elf.segment.p_paddr, MIB - 1, "cannot be loaded");
    REFUSED_WITH(try_elf, elf.segment.p_memsz, 1, "cannot be loaded");
    REFUSED_WITH(try_elf, elf.segment.p_memsz, UINT64_MAX, "does not fit");
    REFUSED_WITH(try_elf, elf.segment.p_paddr, LOW_SIZE - MIB + 1, "does not fit");
    REFUSED_WITH(try_elf, elf.segment.p_offset, UINT64_MAX, "truncated");
}
END_TEST

START_TEST(the_parts_of_an_initrd_are_aligned_and_must_fit)
{
    int parts[] = {file_holding("first", 5), file_holding("two", 3)};
    uint64_t length;
    REQUIRE_OK(load_initrd(&memory, LOW_SIZE - 11, parts, 2, &length, error));
    ck_assert_uint_eq(length, 11);
    ck_assert_mem_eq(memory_at(&memory, LOW_SIZE - 11, 11), "first\0\0\0two", 11);
    REQUIRE_FAILURE(load_initrd(&memory, LOW_SIZE - 10, parts, 2, &length, error), THAW_E_INVALID,
                    "initrd does not fit");
}
END_TEST

#ifdef __x86_64__
#include "vmm/x86_64/x86.h"

#define VMX (1U << 5)
#define AVX2 (1U << 5)
#define COUNTERS_LEAF 0xa

static struct {
    struct boot_params setup;
    char code[1024];
} packed = {
    .setup.hdr = {.setup_sects = 7,
                  .syssize = sizeof packed.code / 16,
                  .boot_flag = 0xaa55,
                  .header = 0x53726448,
                  .version = 0x020f,
                  .xloadflags = XLF_KERNEL_64,
                  .pref_address = ADDRESS,
                  .init_size = MIB},
    .code = "packed",
};

static int32_t try_packed(size_t length, thaw_error *error)
{
    AUTO_CLOSE int fd = file_holding(&packed, MIN(length, sizeof packed));
    return load_kernel(&memory, fd, &(struct setup_header){0}, &kernel, error);
}

START_TEST(a_bzimage_is_loaded_whole_or_refused)
{
    REQUIRE_OK(try_packed(sizeof packed, error));
    ck_assert(kernel.entry == ADDRESS + 0x200 && kernel.end == ADDRESS + MIB);
    ck_assert_str_eq(memory_at(&memory, ADDRESS, 1), "packed");
    REQUIRE_FAILURE(try_packed(0, error), THAW_E_INVALID, "not a kernel");
    REQUIRE_FAILURE(try_packed(sizeof packed - 32, error), THAW_E_INVALID, "truncated");
    REFUSED_WITH(try_packed, packed.setup.hdr.header, 0, "not a kernel");
    REFUSED_WITH(try_packed, packed.setup.hdr.xloadflags, 0, "64-bit");
    REFUSED_WITH(try_packed, packed.setup.hdr.setup_sects, UINT8_MAX, "truncated");
    REFUSED_WITH(try_packed, packed.setup.hdr.init_size, UINT32_MAX, "does not fit");
    REFUSED_WITH(try_packed, packed.setup.hdr.pref_address, 0, "does not fit");
    REFUSED_WITH(try_packed, packed.setup.hdr.pref_address, UINT64_MAX, "does not fit");
}
END_TEST

static const struct cpuid_table host = {
    .count = 5,
    .entries = {{.function = 0, .ebx = 1},
                {.function = 1, .ecx = ~VMX},
                {.function = 7, .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX, .ebx = 1},
                {.function = 7, .index = 2, .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX, .edx = 1},
                {.function = 0x80000008, .eax = 40}},
};

static int32_t check_with(uint32_t index, struct kvm_cpuid_entry2 entry, thaw_error *error)
{
    struct cpuid_table saved = host;
    saved.entries[saved.count++] = host.entries[index];
    saved.entries[index] = entry;
    return cpuid_check(&saved, &host, error);
}

#define CPU_REFUSED(words, index, ...)                                                             \
    REQUIRE_FAILURE(check_with(index, (struct kvm_cpuid_entry2){__VA_ARGS__}, error),              \
                    THAW_E_INCOMPATIBLE, words)

START_TEST(a_snapshot_may_have_fewer_cpu_features_but_not_more)
{
    REQUIRE_OK(check_with(1, (struct kvm_cpuid_entry2){.function = 1, .ecx = 1}, error));
    CPU_REFUSED("another vendor", 0, .function = 0, .ebx = 2);
    CPU_REFUSED("leaf 0x7.0, EBX bits 0x20", 2, .function = 7, .ebx = AVX2);
    CPU_REFUSED("this one has 40", 4, .function = 0x80000008, .eax = 46);
}
END_TEST

/* KVM takes the first entry that matches, and ignores an index that is not marked as counting. */
START_TEST(a_crafted_cpu_cannot_switch_on_what_is_hidden)
{
    CPU_REFUSED("leaf 0x1.0, ECX bits 0x20", 1, .function = 1, .index = 9, .ecx = VMX);
    CPU_REFUSED("leaf 0xa", 1, .function = COUNTERS_LEAF, .eax = 2);
}
END_TEST
#endif

Suite *test_suite(void)
{
    Suite *suite = suite_create("loader");
    TCase *tests = tcase_create("loader");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, an_elf_kernel_is_loaded_whole_or_refused);
    tcase_add_test(tests, a_bad_elf_file_is_refused_with_the_reason);
    tcase_add_test(tests, the_parts_of_an_initrd_are_aligned_and_must_fit);
#ifdef __x86_64__
    tcase_add_test(tests, a_bzimage_is_loaded_whole_or_refused);
    tcase_add_test(tests, a_snapshot_may_have_fewer_cpu_features_but_not_more);
    tcase_add_test(tests, a_crafted_cpu_cannot_switch_on_what_is_hidden);
#endif
    suite_add_tcase(suite, tests);
    return suite;
}
