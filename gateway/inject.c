#include "gateway/inject.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "gateway/report.h"

#define BASIC "Basic "
/* A whole header may be as plain as "1", and masking that would ruin every reply. */
#define MASKED_HEADER_MIN 8

void inject_prepare_mask(const struct destination *to, struct mask *mask)
{
    for (size_t i = 0; i < policy.secret_count; i++) {
        const struct net_secret *secret = &policy.secrets[i];
        if (!secret_is_for(secret, to))
            continue;
        if (!secret->whole_header || strlen(secret->value) >= MASKED_HEADER_MIN)
            mask_add(mask, secret->value);
        /* The token of "Bearer TOKEN". */
        const char *blank = strrchr(secret->value, ' ');
        if (blank && strlen(blank + 1) >= MASKED_HEADER_MIN)
            mask_add(mask, blank + 1);
    }
}

static void report_use(const struct net_secret *secret, const struct destination *to)
{
    struct record record;
    report_start(&record, "secret", to);
    record_text(&record, "name", secret->name);
    record_text(&record, "header", secret->header);
    report(&record);
}

/* Replaces the first placeholder only, so a header cannot be made to grow without bound. */
static bool replace(struct buffer *text, const struct net_secret *secret)
{
    char placeholder[NET_PLACEHOLDER_SIZE];
    size_t length = snprintf(placeholder, sizeof placeholder, NET_PLACEHOLDER_FORMAT, secret->name);
    const uint8_t *found =
        text->length ? memmem(text->data, text->length, placeholder, length) : NULL;
    if (!found)
        return false;
    size_t before = found - text->data;
    struct buffer replaced = {0};
    buffer_add(&replaced, text->data, before);
    buffer_add_text(&replaced, secret->value);
    buffer_add(&replaced, found + length, text->length - before - length);
    buffer_free(text);
    *text = replaced;
    return true;
}

/* As git and `curl -u` send a token: in "Basic " and the base64 of "user:password". */
static bool replace_in_basic(struct buffer *text, const struct net_secret *secret)
{
    size_t start = strlen(BASIC);
    if (text->length <= start || strncasecmp((const char *)text->data, BASIC, start) != 0)
        return false;
    struct buffer plain = {0};
    int length = EVP_DecodeBlock(buffer_reserve(&plain, text->length), text->data + start,
                                 text->length - start);
    for (size_t end = text->length; length > 0 && text->data[end - 1] == '='; end--)
        length--;
    plain.length = MAX(length, 0);
    bool replaced = replace(&plain, secret);
    if (replaced) {
        text->length = start;
        uint8_t *room = buffer_reserve(text, 2 * plain.length + sizeof "====");
        text->length += EVP_EncodeBlock(room, plain.data, plain.length);
    }
    buffer_free(&plain);
    return replaced;
}

static bool is_bound(const struct net_secret *secret, const struct destination *to,
                     const char *header)
{
    return secret_is_for(secret, to) && strcasecmp(secret->header, header) == 0;
}

void inject_header(const struct destination *to, const struct http_header *header,
                   struct buffer *out)
{
    for (size_t i = 0; i < policy.secret_count; i++) {
        if (policy.secrets[i].whole_header && is_bound(&policy.secrets[i], to, header->name))
            return;
    }
    struct buffer value = {0};
    buffer_add_text(&value, header->value);
    for (size_t i = 0; i < policy.secret_count; i++) {
        const struct net_secret *secret = &policy.secrets[i];
        if (is_bound(secret, to, header->name) &&
            (replace(&value, secret) || replace_in_basic(&value, secret)))
            report_use(secret, to);
    }
    buffer_print(out, "%s: ", header->name);
    buffer_add(out, value.data, value.length);
    buffer_add_text(out, "\r\n");
    buffer_free(&value);
}

void inject_whole_headers(const struct destination *to, struct buffer *out)
{
    for (size_t i = 0; i < policy.secret_count; i++) {
        const struct net_secret *secret = &policy.secrets[i];
        if (!secret->whole_header || !secret_is_for(secret, to))
            continue;
        buffer_print(out, "%s: %s\r\n", secret->header, secret->value);
        report_use(secret, to);
    }
}
