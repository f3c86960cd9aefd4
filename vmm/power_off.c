#include "vmm/power_off.h"

#include <string.h>
#include <sys/timerfd.h>

#include "vmm/arch.h"
#include "vmm/report.h"

/* The delay doubles after each look, and the looking ends once it passes the last. */
#define FIRST_DELAY_MS 1
#define LAST_DELAY_MS (30 * MS_PER_SECOND)

static void look_later(struct power_off *power_off, int64_t delay_ms)
{
    struct itimerspec when = {
        .it_value = {delay_ms / MS_PER_SECOND, delay_ms % MS_PER_SECOND * NS_PER_MS}};
    power_off->next_delay_ms = 2 * delay_ms;
    if (delay_ms <= LAST_DELAY_MS)
        timerfd_settime(power_off->timer, 0, &when, NULL);
}

/* After a power-off that the machine cannot do, Linux may idle on, but without its devices. */
static bool has_reset_devices(struct vm *vm)
{
    struct device *first = vm->devices[0];
    pthread_mutex_lock(&first->lock);
    bool is_live = device_is_live(first);
    pthread_mutex_unlock(&first->lock);
    return !is_live;
}

static void look(struct watch *watch, uint32_t events)
{
    (void)events;
    struct power_off *power_off = CONTAINER_OF(watch, struct power_off, look);
    struct vm *vm = power_off->vm;
    bool was_running = vm->is_running;
    vcpus_pause(vm);
    if (has_reset_devices(vm) || arch_has_halted(vm))
        report_end(THAW_E_STOPPED, "the guest powered off");
    if (was_running)
        vcpus_resume(vm);
    look_later(power_off, power_off->next_delay_ms);
}

void power_off_open(struct power_off *power_off, struct vm *vm, struct loop *loop)
{
    *power_off = (struct power_off){.vm = vm, .loop = loop, .look.ready = look, .timer = -1};
}

static bool says_powered_off(const char *line)
{
    const char *words = strstr(line, "reboot: ");
    return words && (strstr(words, "System halted") || strstr(words, "Power down"));
}

void power_off_read_console(struct power_off *power_off, uint8_t byte)
{
    if (byte != '\n') {
        if (power_off->line_length < sizeof power_off->line - 1)
            power_off->line[power_off->line_length++] = (char)byte;
        return;
    }
    power_off->line[power_off->line_length] = '\0';
    power_off->line_length = 0;
    if (!says_powered_off(power_off->line))
        return;
    if (power_off->timer < 0) {
        power_off->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
        loop_add(power_off->loop, power_off->timer, EPOLLIN | EPOLLET, &power_off->look);
    }
    look_later(power_off, FIRST_DELAY_MS);
}
