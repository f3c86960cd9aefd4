#include "tools/cli/figures.h"

#include <string.h>

#include "tools/common/text.h"

#define NAME_COLUMNS 22

static bool has_suffix(const char *name, const char *suffix)
{
    const char *last_word = strrchr(name, '_');
    return last_word && strcmp(last_word, suffix) == 0;
}

static void print_value(const char *name, json_t *value)
{
    if (json_is_string(value))
        print_safely(stdout, json_string_value(value));
    else if (has_suffix(name, "_bytes"))
        fputs(size_text((uint64_t)json_integer_value(value)).text, stdout);
    else if (has_suffix(name, "_at"))
        fputs(date_text(json_integer_value(value)).text, stdout);
    else
        json_dumpf(value, stdout, JSON_ENCODE_ANY);
}

void print_figures(json_t *figures, enum list_layout layout)
{
    const char *name;
    json_t *value;
    json_object_foreach (figures, name, value) {
        printf("%-*s", NAME_COLUMNS, name);
        if (!json_is_array(value))
            print_value(name, value);
        for (size_t i = 0; i < json_array_size(value); i++) {
            if (i > 0 && layout == LIST_ON_ONE_LINE)
                putchar(' ');
            else if (i > 0)
                printf("\n%*s", NAME_COLUMNS, "");
            print_value(name, json_array_get(value, i));
        }
        putchar('\n');
    }
}
