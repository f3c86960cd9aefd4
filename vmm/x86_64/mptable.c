/* Tells the guest of its CPUs and interrupt lines, by Intel's MultiProcessor Specification 1.4. */
#include "vmm/x86_64/x86.h"

#include <string.h>

#define REVISION 4
#define LAPIC_VERSION 0x14
#define PARAGRAPH 16

enum entry_type {
    ENTRY_CPU,
    ENTRY_BUS,
    ENTRY_IOAPIC,
    ENTRY_LINE
};
enum {
    ENABLED = 1,
    BOOTS = 2
};
#define ACTIVE_HIGH_EDGE 0x5

struct __attribute__((packed)) floating_pointer {
    char signature[4];
    uint32_t table_address;
    uint8_t paragraphs, revision, checksum, features[5];
};

struct __attribute__((packed)) table_header {
    char signature[4];
    uint16_t length;
    uint8_t revision, checksum;
    char maker[8], product[12];
    uint32_t maker_table_address;
    uint16_t maker_table_size, entry_count;
    uint32_t lapic_address, extension;
};

struct __attribute__((packed)) cpu_entry {
    uint8_t type, apic_id, apic_version, flags;
    uint32_t signature, features, reserved[2];
};

struct __attribute__((packed)) bus_entry {
    uint8_t type, id;
    char name[6];
};

struct __attribute__((packed)) ioapic_entry {
    uint8_t type, id, version, flags;
    uint32_t address;
};

struct __attribute__((packed)) line_entry {
    uint8_t type, kind;
    uint16_t flags;
    uint8_t bus, bus_line, ioapic_id, pin;
};

struct __attribute__((packed)) tables {
    struct floating_pointer pointer;
    struct table_header header;
    uint8_t entries[CPUS_MAX * sizeof(struct cpu_entry) + sizeof(struct bus_entry) +
                    sizeof(struct ioapic_entry) + IOAPIC_PINS * sizeof(struct line_entry)];
};
_Static_assert(sizeof(struct tables) <= KIB, "the tables have one KiB of memory");

static void add_entry(struct tables *tables, const void *entry, size_t size)
{
    memcpy(tables->entries + tables->header.length - sizeof tables->header, entry, size);
    tables->header.length += size;
    tables->header.entry_count++;
}

static uint8_t checksum(const struct tables *tables, size_t offset, size_t length)
{
    uint8_t sum = 0;
    for (size_t i = 0; i < length; i++)
        sum -= ((const uint8_t *)tables)[offset + i];
    return sum;
}

void mptable_write(const struct memory *memory, uint32_t cpu_count)
{
    struct tables tables = {
        .pointer = {.signature = {'_', 'M', 'P', '_'},
                    .table_address = MPTABLE_ADDRESS + offsetof(struct tables, header),
                    .paragraphs = sizeof tables.pointer / PARAGRAPH,
                    .revision = REVISION},
        .header = {.signature = {'P', 'C', 'M', 'P'},
                   .length = sizeof tables.header,
                   .revision = REVISION,
                   .maker = "thaw",
                   .product = "microvm",
                   .lapic_address = LAPIC_ADDRESS},
    };
    for (uint32_t i = 0; i < cpu_count; i++) {
        struct cpu_entry cpu = {.type = ENTRY_CPU,
                                .apic_id = (uint8_t)i,
                                .apic_version = LAPIC_VERSION,
                                .flags = i == 0 ? ENABLED | BOOTS : ENABLED};
        add_entry(&tables, &cpu, sizeof cpu);
    }
    struct bus_entry bus = {.type = ENTRY_BUS, .name = {'I', 'S', 'A', ' ', ' ', ' '}};
    add_entry(&tables, &bus, sizeof bus);
    struct ioapic_entry ioapic = {ENTRY_IOAPIC, 0, IOAPIC_VERSION, ENABLED, IOAPIC_ADDRESS};
    add_entry(&tables, &ioapic, sizeof ioapic);
    for (uint8_t pin = 0; pin < IOAPIC_PINS; pin++) {
        struct line_entry line = {
            .type = ENTRY_LINE, .flags = ACTIVE_HIGH_EDGE, .bus_line = pin, .pin = pin};
        add_entry(&tables, &line, sizeof line);
    }
    tables.pointer.checksum = checksum(&tables, 0, sizeof tables.pointer);
    tables.header.checksum = checksum(&tables, sizeof tables.pointer, tables.header.length);
    memcpy(memory_at(memory, MPTABLE_ADDRESS, sizeof tables), &tables, sizeof tables);
}
