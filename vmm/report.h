/* What the monitor tells its caller through shared memory: the console, figures, and its end. */
#ifndef VMM_REPORT_H
#define VMM_REPORT_H

#include "base/error.h"
#include "wire/monitor.h"

/* Takes `fd`. Exits if it cannot be mapped, since nothing could be said. */
struct monitor_facts *report_open(int fd);

/* One thread at a time. */
void report_console(uint8_t byte);

/* These end the process, from any thread. */
__attribute__((noreturn)) void report_failure(const thaw_error *error);
__attribute__((noreturn, format(printf, 2, 3))) void report_end(int32_t code, const char *format,
                                                                ...);

#endif
