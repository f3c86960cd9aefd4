/* Turns a guest's plain HTTP request into one for the upstream proxy. */
#ifndef GATEWAY_FORWARD_H
#define GATEWAY_FORWARD_H

#include "gateway/http.h"
#include "gateway/mask.h"
#include "gateway/policy.h"

bool forward_check(const struct http_head *request, const struct destination *to,
                   struct reason *reason);

/* Writes the head, for `to` whatever the request says. Adds the credentials to `mask`. */
void forward_write(const struct http_head *request, const struct destination *to,
                   struct buffer *out, struct mask *mask);

#endif
