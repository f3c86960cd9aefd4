#include "gateway/dns_message.h"

#include <string.h>

#include "base/util.h"
#include "gateway/packet.h"

#define FLAGS_OFFSET 2
#define QUESTIONS_OFFSET 4
#define FLAG_REPLY 0x8000
#define FLAG_OPCODE 0x7800
#define FLAG_RECURSION_DESIRED 0x0100
#define FLAG_RECURSION_AVAILABLE 0x0080
#define NAME_OF_THE_QUESTION (0xc000 | NS_HFIXEDSZ)
#define TTL_SECONDS 60
/* So that a reply fits in 512 bytes. */
#define EXPLANATION_MAX 200

/* Returns the length of the name in the message, or 0. */
static size_t parse_name(const uint8_t *data, size_t length, struct dns_query *query)
{
    char text[NET_NAME_SIZE] = ".";
    size_t used = 0;
    size_t at = 0;
    while (at < length && data[at] != 0) {
        size_t label = data[at++];
        if (label > NS_MAXLABEL || label > length - at || at + label >= NS_MAXCDNAME)
            return 0;
        if (used > 0)
            text[used++] = '.';
        /* A dot inside a label must not pass for the end of one. */
        for (; label > 0; label--, at++)
            text[used++] = data[at] > ' ' && data[at] <= '~' && data[at] != '.' ? data[at] : '?';
    }
    if (at == length)
        return 0;
    query->is_host_name = net_name_normalize(text, used, query->name);
    if (!query->is_host_name)
        memcpy(query->name, text, sizeof text);
    return at + 1;
}

bool dns_parse(const uint8_t *data, size_t length, struct dns_query *query)
{
    if (length < NS_HFIXEDSZ || read_be16(data + FLAGS_OFFSET) & (FLAG_REPLY | FLAG_OPCODE) ||
        read_be16(data + QUESTIONS_OFFSET) != 1)
        return false;
    size_t name_length = parse_name(data + NS_HFIXEDSZ, length - NS_HFIXEDSZ, query);
    query->length = NS_HFIXEDSZ + name_length + NS_QFIXEDSZ;
    if (name_length == 0 || query->length > length)
        return false;
    memcpy(query->start, data, query->length);
    query->type = read_be16(data + NS_HFIXEDSZ + name_length);
    return true;
}

static void add_words(struct buffer *reply, const uint16_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buffer_add(reply, &(uint16_t){htons(words[i])}, sizeof(uint16_t));
}

static void start_record(struct buffer *reply, ns_type type, uint16_t ttl, uint16_t length)
{
    uint16_t words[] = {NAME_OF_THE_QUESTION, type, ns_c_in, 0, ttl, length};
    add_words(reply, words, COUNT_OF(words));
}

void dns_build_reply(const struct dns_query *query, ns_rcode code, uint32_t address,
                     const char *explanation, struct buffer *reply)
{
    uint16_t flags = FLAG_REPLY | FLAG_RECURSION_AVAILABLE | code |
                     (read_be16(query->start + FLAGS_OFFSET) & FLAG_RECURSION_DESIRED);
    uint16_t header[] = {read_be16(query->start), flags, 1, address != 0, 0, explanation != NULL};
    add_words(reply, header, COUNT_OF(header));
    buffer_add(reply, query->start + NS_HFIXEDSZ, query->length - NS_HFIXEDSZ);
    if (address) {
        start_record(reply, ns_t_a, TTL_SECONDS, sizeof address);
        buffer_add(reply, &(uint32_t){htonl(address)}, sizeof address);
    }
    if (explanation) {
        uint8_t length = strnlen(explanation, EXPLANATION_MAX);
        start_record(reply, ns_t_txt, 0, sizeof length + length);
        buffer_add(reply, &length, sizeof length);
        buffer_add(reply, explanation, length);
    }
}
