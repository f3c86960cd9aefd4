#include <pty.h>
#include <utmp.h>

#include "tools/runtime/request.h"
#include "tools/runtime/task.h"

int32_t terminal_check(const json_t *process, const char *console_socket, thaw_error *error)
{
    if (is_true_at(process, "terminal") != (console_socket != NULL))
        return fail_invalid(error, "process.terminal and --console-socket go together");
    return THAW_OK;
}

int32_t terminal_make(const json_t *process, const char *console_socket, thaw_error *error)
{
    static const char name[] = "/dev/ptmx";
    struct winsize size = {.ws_row = (uint16_t)unsigned_at(process, "consoleSize.height"),
                           .ws_col = (uint16_t)unsigned_at(process, "consoleSize.width")};
    struct termios settings;
    AUTO_CLOSE int master = -1;
    int slave;
    if (openpty(&master, &slave, NULL, NULL, &size) < 0 || tcgetattr(slave, &settings) < 0)
        return fail_errno(error, "cannot make a terminal");
    /* The guest's terminal does the echoing and the editing. */
    cfmakeraw(&settings);
    AUTO_CLOSE int engine = unix_connect(console_socket);
    if (tcsetattr(slave, TCSANOW, &settings) < 0 || login_tty(slave) < 0 || engine < 0 ||
        !io_send_message(engine, name, strlen(name), &master, 1, DEADLINE_NEVER))
        return fail_errno(error, "cannot send a terminal to %s", console_socket);
    return THAW_OK;
}
