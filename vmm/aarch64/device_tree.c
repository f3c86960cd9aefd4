/* Tells the guest what its machine has. */
#include "vmm/aarch64/arm.h"

#include <inttypes.h>
#include <libfdt.h>
#include <stdio.h>

#include "base/random.h"

/* A panic reboots at once, which ends the sandbox. */
#define PLATFORM_ARGS "console=ttyS0 earlycon panic=-1"

#define GIC_HANDLE 1
#define DISTRIBUTOR_SIZE (64 * KIB)
#define REDISTRIBUTOR_SIZE (128 * KIB)
#define NODE_NAME_SIZE 48
#define SEED_SIZE 64
#define UART_CLOCK_HZ 1843200

/* An interrupt is three cells: its kind, its number and its trigger. */
enum {
    INTERRUPT_CELLS = 3,
    KIND_SHARED = 0,
    KIND_PRIVATE = 1,
    RISING_EDGE = 1,
    HIGH_LEVEL = 4,
};

/* Failures stick, so they are checked once at the end. */
struct writer {
    void *tree;
    int failure;
};

static void check(struct writer *writer, int result)
{
    if (writer->failure == 0)
        writer->failure = result;
}

static void begin(struct writer *writer, const char *name)
{
    check(writer, fdt_begin_node(writer->tree, name));
}

static void begin_at(struct writer *writer, const char *kind, uint64_t address)
{
    char name[NODE_NAME_SIZE];
    snprintf(name, sizeof name, "%s@%" PRIx64, kind, address);
    begin(writer, name);
}

static void end(struct writer *writer)
{
    check(writer, fdt_end_node(writer->tree));
}

static void put_bytes(struct writer *writer, const char *name, const void *bytes, size_t length)
{
    check(writer, fdt_property(writer->tree, name, bytes, (int)length));
}

static void put_flag(struct writer *writer, const char *name)
{
    put_bytes(writer, name, "", 0);
}

static void put_text(struct writer *writer, const char *name, const char *text)
{
    put_bytes(writer, name, text, strlen(text) + 1);
}

static void put_cell(struct writer *writer, const char *name, uint32_t value)
{
    check(writer, fdt_property_u32(writer->tree, name, value));
}

static void put_range(struct writer *writer, uint64_t address, uint64_t size)
{
    const fdt64_t range[] = {cpu_to_fdt64(address), cpu_to_fdt64(size)};
    put_bytes(writer, "reg", range, sizeof range);
}

static void put_line(struct writer *writer, uint32_t line)
{
    const fdt32_t cells[] = {cpu_to_fdt32(KIND_SHARED), cpu_to_fdt32(line),
                             cpu_to_fdt32(RISING_EDGE)};
    put_bytes(writer, "interrupts", cells, sizeof cells);
}

static void write_chosen(struct writer *writer, const struct chosen *chosen, const uint8_t *seed)
{
    char text[sizeof PLATFORM_ARGS + KERNEL_ARGS_MAX];
    begin(writer, "chosen");
    snprintf(text, sizeof text, "%s %s", PLATFORM_ARGS, chosen->kernel_args);
    put_text(writer, "bootargs", text);
    snprintf(text, sizeof text, "/serial@%" PRIx64, platform.serial_address);
    put_text(writer, "stdout-path", text);
    put_bytes(writer, "rng-seed", seed, SEED_SIZE);
    if (chosen->initrd_size > 0) {
        uint64_t start = chosen->initrd_address;
        check(writer, fdt_property_u64(writer->tree, "linux,initrd-start", start));
        check(writer,
              fdt_property_u64(writer->tree, "linux,initrd-end", start + chosen->initrd_size));
    }
    end(writer);
}

static void write_memory(struct writer *writer, uint64_t size)
{
    begin_at(writer, "memory", RAM_ADDRESS);
    put_text(writer, "device_type", "memory");
    put_range(writer, RAM_ADDRESS, size);
    end(writer);
}

static void write_cpus(struct writer *writer, const struct vm *vm)
{
    begin(writer, "cpus");
    put_cell(writer, "#address-cells", 1);
    put_cell(writer, "#size-cells", 0);
    for (uint32_t i = 0; i < vm->cpu_count; i++) {
        begin_at(writer, "cpu", vm->arch->affinities[i]);
        put_text(writer, "device_type", "cpu");
        put_text(writer, "compatible", "arm,armv8");
        put_text(writer, "enable-method", "psci");
        put_cell(writer, "reg", vm->arch->affinities[i]);
        end(writer);
    }
    end(writer);

    begin(writer, "psci");
    put_text(writer, "compatible", "arm,psci-0.2");
    put_text(writer, "method", "hvc");
    end(writer);
}

static void write_gic(struct writer *writer, uint32_t cpu_count)
{
    const fdt64_t ranges[] = {
        cpu_to_fdt64(DISTRIBUTOR_ADDRESS),
        cpu_to_fdt64(DISTRIBUTOR_SIZE),
        cpu_to_fdt64(REDISTRIBUTORS_ADDRESS),
        cpu_to_fdt64(cpu_count * REDISTRIBUTOR_SIZE),
    };
    begin_at(writer, "interrupt-controller", DISTRIBUTOR_ADDRESS);
    put_text(writer, "compatible", "arm,gic-v3");
    put_flag(writer, "interrupt-controller");
    put_cell(writer, "#interrupt-cells", INTERRUPT_CELLS);
    put_cell(writer, "#address-cells", 0);
    put_bytes(writer, "reg", ranges, sizeof ranges);
    put_cell(writer, "phandle", GIC_HANDLE);
    end(writer);
}

static void write_timer(struct writer *writer)
{
    /* The secure, physical, virtual and hypervisor timers, where KVM wires them. */
    static const uint32_t numbers[] = {13, 14, 11, 10};
    fdt32_t cells[COUNT_OF(numbers)][INTERRUPT_CELLS];
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        cells[i][0] = cpu_to_fdt32(KIND_PRIVATE);
        cells[i][1] = cpu_to_fdt32(numbers[i]);
        cells[i][2] = cpu_to_fdt32(HIGH_LEVEL);
    }
    begin(writer, "timer");
    put_text(writer, "compatible", "arm,armv8-timer");
    put_bytes(writer, "interrupts", cells, sizeof cells);
    put_flag(writer, "always-on");
    end(writer);
}

static void write_devices(struct writer *writer, uint32_t device_count)
{
    begin_at(writer, "serial", platform.serial_address);
    put_text(writer, "compatible", "ns16550a");
    put_range(writer, platform.serial_address, SERIAL_REGISTERS);
    put_cell(writer, "clock-frequency", UART_CLOCK_HZ);
    put_line(writer, platform.serial_line);
    end(writer);

    for (uint32_t slot = 0; slot < device_count; slot++) {
        uint64_t address = platform.first_device_address + slot * DEVICE_PAGE;
        begin_at(writer, "virtio", address);
        put_text(writer, "compatible", "virtio,mmio");
        put_range(writer, address, DEVICE_PAGE);
        put_line(writer, platform.first_device_line + slot);
        /* Or the guest might map its rings uncached, and miss what the host writes. */
        put_flag(writer, "dma-coherent");
        end(writer);
    }
}

int32_t device_tree_write(const struct vm *vm, const struct chosen *chosen, void *tree,
                          thaw_error *error)
{
    uint8_t seed[SEED_SIZE];
    if (random_fill(seed, sizeof seed) != sizeof seed)
        return fail_errno(error, "cannot get a random seed for the guest");

    struct writer writer = {.tree = tree, .failure = fdt_create(tree, DEVICE_TREE_SIZE_MAX)};
    check(&writer, fdt_finish_reservemap(tree));
    begin(&writer, "");
    put_text(&writer, "compatible", "linux,dummy-virt");
    put_text(&writer, "model", "thaw");
    put_cell(&writer, "#address-cells", 2);
    put_cell(&writer, "#size-cells", 2);
    put_cell(&writer, "interrupt-parent", GIC_HANDLE);
    write_chosen(&writer, chosen, seed);
    write_memory(&writer, vm->memory.size);
    write_cpus(&writer, vm);
    write_gic(&writer, vm->cpu_count);
    write_timer(&writer);
    write_devices(&writer, vm->device_count);
    end(&writer);
    check(&writer, fdt_finish(tree));
    if (writer.failure)
        return fail(error, THAW_E_MONITOR, "cannot write the device tree: %s",
                    fdt_strerror(writer.failure));
    return THAW_OK;
}
