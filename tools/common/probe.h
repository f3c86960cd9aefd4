/* Talks to the probe guest, for the benchmark and for doctor. */
#ifndef TOOLS_COMMON_PROBE_H
#define TOOLS_COMMON_PROBE_H

#include "thaw.h"
#include "wire/probe.h"

/* The probe counts the request, stores that count in `pages` pages, and sums what they held. */
int32_t call_probe(thaw_sandbox *sandbox, uint64_t pages, struct probe_reply *reply,
                   thaw_error *error);

/* Fails unless the answer is that of a probe which has had `earlier` such requests. */
int32_t ask_probe(thaw_sandbox *sandbox, uint64_t pages, uint64_t earlier, thaw_error *error);

#endif
