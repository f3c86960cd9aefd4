#include "gateway/names.h"

#include <string.h>

#include "base/memory.h"
#include "base/util.h"

#define NAMES_MAX 2048
#define SAVED_MAX (48 * KIB)
/* The numbers that are set aside for each dead gateway, and for how many before they go round. */
#define LOST_RANGE (2 * NAMES_MAX)
#define LOST_RANGES (UINT16_MAX / LOST_RANGE)

struct entry {
    uint16_t number;
    char name[];
};

/* The most recently used comes first. */
static struct entry *entries[NAMES_MAX];
static size_t count;
static uint16_t last_number;

static size_t find_number(uint16_t number)
{
    size_t i = 0;
    while (i < count && entries[i]->number != number)
        i++;
    return i;
}

static struct entry *use(size_t index)
{
    struct entry *entry = entries[index];
    memmove(&entries[1], &entries[0], index * sizeof entries[0]);
    entries[0] = entry;
    return entry;
}

static void append(uint16_t number, const char *name)
{
    if (count == NAMES_MAX)
        free(entries[--count]);
    struct entry *entry = allocate(sizeof *entry + strlen(name) + 1);
    entry->number = number;
    memcpy(entry->name, name, strlen(name));
    entries[count++] = entry;
}

uint32_t names_address_of(const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(entries[i]->name, name) == 0)
            return ADDRESS_NAMES | use(i)->number;
    }
    /* Numbers go round, so a forgotten address does not soon mean another name. */
    do
        last_number++;
    while (last_number == 0 || find_number(last_number) < count);
    append(last_number, name);
    return ADDRESS_NAMES | use(count - 1)->number;
}

bool names_destination(struct endpoint endpoint, bool udp, struct destination *to,
                       struct reason *reason)
{
    uint32_t address = endpoint.address == ADDRESS_HOST ? ADDRESS_LOOPBACK : endpoint.address;
    *to = (struct destination){
        .address = net_address_from_ipv4(address), .port = endpoint.port, .udp = udp};
    if ((address & ~(uint32_t)UINT16_MAX) != ADDRESS_NAMES)
        return true;
    size_t index = find_number((uint16_t)address);
    if (index == count)
        return refuse(reason, "stale_address", "this address stands for no name; look it up again");
    const char *name = use(index)->name;
    memcpy(to->name, name, strlen(name) + 1);
    to->address = in6addr_any;
    return true;
}

void names_save(struct buffer *text)
{
    for (size_t i = 0; i < count && text->length < SAVED_MAX; i++)
        buffer_print(text, "%s%u:%s", i ? " " : "", entries[i]->number, entries[i]->name);
}

void names_load(const char *text)
{
    while (count > 0)
        free(entries[--count]);
    last_number = 0;
    while (*text && count < NAMES_MAX) {
        size_t length = strcspn(text, " ");
        size_t digits = strcspn(text, ": ");
        unsigned number;
        char name[NET_NAME_SIZE];
        if (digits < length && net_number_parse(text, digits, UINT16_MAX, &number) &&
            net_name_normalize(text + digits + 1, length - digits - 1, name) &&
            find_number(number) == count) {
            append(number, name);
            last_number = MAX(last_number, number);
        }
        text += length + (text[length] != '\0');
    }
}

void names_skip_lost(unsigned deaths)
{
    if (deaths > 0)
        last_number += ((deaths - 1) % LOST_RANGES + 1) * LOST_RANGE;
}
