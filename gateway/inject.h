/* Puts secrets into the head of a request. */
#ifndef GATEWAY_INJECT_H
#define GATEWAY_INJECT_H

#include "gateway/http.h"
#include "gateway/mask.h"
#include "gateway/policy.h"

/* Teaches `mask` the secrets of `to`, whether a request uses them or not. */
void inject_prepare_mask(const struct destination *to, struct mask *mask);

/* Writes one of the guest's headers, with placeholders replaced if it is the one for them. */
void inject_header(const struct destination *to, const struct http_header *header,
                   struct buffer *out);

/* Writes the headers that secrets set whole. */
void inject_whole_headers(const struct destination *to, struct buffer *out);

#endif
