/*
 * Network options as a list of "key=value": the entries of wire/net_policy.h, and also
 * rate=, ca_file=, proxy=, no_proxy=, tap=, tap_fd=, address=, router= and dns=.
 */
#ifndef LIB_NETWORK_PLAN_H
#define LIB_NETWORK_PLAN_H

#include "base/error.h"
#include "wire/guest.h"

enum backend {
    BACKEND_NONE,
    BACKEND_GATEWAY,
    BACKEND_TAP,
};

struct plan {
    char **entries;
    enum backend backend;
    bool is_optional; /* THAW_NETWORK_OPTIONAL: it is empty, and stands for the one that is kept */
};

#define AUTO_PLAN __attribute__((cleanup(plan_clear)))

/* Each of these fills a zeroed plan, and checks all of it. Always clear the plan. */
int32_t plan_from_options(struct plan *plan, const thaw_network_options *options,
                          thaw_error *error);
int32_t plan_from_rules(struct plan *plan, const char *const *rules, thaw_error *error);
int32_t plan_for_fork(struct plan *plan, const struct plan *parent, thaw_error *error);
void plan_clear(struct plan *plan);

/* The first value of `key`, or NULL. */
const char *plan_get(const struct plan *plan, const char *key);

/* Whether some of its connections go through an upstream proxy. */
bool plan_has_proxy(const struct plan *plan);

/* Adds its entries to `rules`, but for the values of secrets and the proxies in force. */
bool plan_store(const struct plan *plan, char ***rules);

/* Lists what `rules` have and `plan` lacks, as far as it fits. False if there is nothing. */
bool plan_list_dropped(const struct plan *plan, const char *const *rules, char *text, size_t size);

/* The placeholders of its secrets. */
bool plan_make_env(const struct plan *plan, char ***env);

/* Adds eth0's settings to a GUEST_NETWORK request. */
void plan_describe_nic(const struct plan *plan, struct buffer *request);

#endif
