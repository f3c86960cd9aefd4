#include <stdarg.h>

#include "tools/cli/doctor/doctor.h"

void advise(struct invocation *cli, enum weight weight, const char *format, ...)
{
    char text[THAW_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    json_array_append_new(json_object_get(cli->result, "advice"), json_from_text(text));
    if (weight == FAULT)
        cli->status = STATUS_FAILED;
}

void show_fact(struct invocation *cli, const char *topic, const char *format, ...)
{
    if (cli->json)
        return;
    va_list arguments;
    va_start(arguments, format);
    printf("%-17s", topic);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

void note_fact(struct invocation *cli, const char *key, json_t *value)
{
    json_object_set_new(cli->result, key, value);
}
