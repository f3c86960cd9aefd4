#include <fcntl.h>
#include <time.h>

#include "tools/common/json_text.h"
#include "tools/runtime/runtime.h"

#define LOG_MODE 0644

static void write_line(const struct runtime *runtime, const char *level, const char *message)
{
    char now[sizeof "2026-01-31T12:00:00Z"];
    struct tm parts;
    if (!runtime->log)
        return;
    strftime(now, sizeof now, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    json_auto_t *text = json_from_text(message);
    json_auto_t *record = json_pack("{s:s, s:O, s:s}", "level", level, "msg", text, "time", now);
    AUTO_BUFFER struct buffer line = {0};
    bool is_json = strcmp(runtime->log_format, "json") == 0;
    if (!is_json)
        buffer_print(&line, "time=\"%s\" level=%s msg=", now, level);
    json_text_add_line(&line, is_json ? record : text, JSON_ENCODE_ANY);
    AUTO_CLOSE int fd = open(runtime->log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, LOG_MODE);
    if (write(fd, line.data, line.length) < 0) {
        /* There is nowhere left to say so. */
    }
}

void log_error(const struct runtime *runtime, const thaw_error *error)
{
    thaw_error line = *error;
    write_line(runtime, "error", error->message);
    fprintf(stderr, PROGRAM ": %s\n", text_make_one_line(line.message));
}

void log_warning(const struct runtime *runtime, const char *format, ...)
{
    thaw_error line;
    va_list arguments;
    va_start(arguments, format);
    error_format(&line, THAW_OK, format, arguments);
    va_end(arguments);
    write_line(runtime, "warning", line.message);
    if (runtime->is_debugging)
        fprintf(stderr, PROGRAM ": %s\n", text_make_one_line(line.message));
}
