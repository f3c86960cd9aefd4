/* A message between the library and the gateway, read as a policy and as a table of names. */
#include <string.h>

#include "base/string_list.h"
#include "gateway/names.h"
#include "tests/support/fuzz.h"
#include "wire/gateway.h"

static void decide(const char *const *entries)
{
    struct reason reason;
    struct destination metadata = {.name = "a.test",
                                   .address =
                                       net_address_from_ipv4(IPV4_ADDRESS(169, 254, 169, 254)),
                                   .port = 80};
    bool is_opened = strcmp(strings_get(entries, "unfiltered") ?: "", "1") == 0;
    for (size_t i = 0; i < policy.allow.count; i++)
        is_opened |= policy.allow.rules[i].kind == NET_RULE_ADDRESSES;
    if (policy_allows_dial(&metadata, &reason) && !is_opened)
        abort();
    if (policy_allows(&metadata, &reason) && !policy_allows_lookup(metadata.name, &reason))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct gateway_message message = {0};
    thaw_error error;
    if (!gateway_decode((const char *)data, size, &message))
        return 0;
    if (net_policy_parse(CONST_STRINGS(message.entries), &policy, &error) == THAW_OK)
        decide(CONST_STRINGS(message.entries));
    net_policy_clear(&policy);

    struct buffer saved = {0};
    names_load(strings_get(CONST_STRINGS(message.entries), "names") ?: "");
    names_address_of("a.test");
    names_save(&saved);
    buffer_free(&saved);
    gateway_message_clear(&message);
    return 0;
}
