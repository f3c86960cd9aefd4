/*
 * Sums up a behaviour log. A profile is a JSON object: each of `profile_sections` maps what
 * happened to {"count": N}, and "events", "sandboxes", "dropped" and "guest_silent" are totals.
 */
#ifndef TOOLS_COMMON_PROFILE_H
#define TOOLS_COMMON_PROFILE_H

#include "tools/common/command.h"

struct profile_section {
    const char *key;
    const char *title; /* NULL for the proposals: "allow", "secret" and "allow_denied" */
    bool from_guest;
};

/* Ends with {0}. */
extern const struct profile_section profile_sections[];

/* `path` may be "-". */
int32_t profile_read(struct invocation *cli, const char *path, json_t **profile, thaw_error *error);

/* Leaves only what `baseline` lacks. */
void profile_subtract(json_t *profile, const json_t *baseline);

/* The options that allow what was reached, safe to paste into a shell. Free the result. */
char *profile_allow_options(const json_t *profile);
char *profile_denied_options(const json_t *profile);

#endif
