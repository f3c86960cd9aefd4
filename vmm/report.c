#include "vmm/report.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/util.h"

static struct monitor_report *report;

struct monitor_facts *report_open(int fd)
{
    report = mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (report == MAP_FAILED)
        _exit(EXIT_FAILURE);
    close(fd);
    return &report->facts;
}

void report_console(uint8_t byte)
{
    uint64_t total = report->facts.console_total;
    report->console[total % CONSOLE_SIZE] = (char)byte;
    __atomic_store_n(&report->facts.console_total, total + 1, __ATOMIC_RELEASE);
}

void report_end(int32_t code, const char *format, ...)
{
    /* Never unlocked: the first reason is the one that counts. */
    static pthread_mutex_t ending = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&ending);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(report->facts.end_message, sizeof report->facts.end_message, format, arguments);
    va_end(arguments);
    __atomic_store_n(&report->facts.end_code, code, __ATOMIC_RELEASE);
    _exit(EXIT_FAILURE);
}

void report_failure(const thaw_error *error)
{
    report_end(error->code, "%s", error->message);
}
