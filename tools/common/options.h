/* The one option parser, and the options that several commands take. */
#ifndef TOOLS_COMMON_OPTIONS_H
#define TOOLS_COMMON_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>

#include "thaw.h"

/* `words` is NULL while the list is empty, and otherwise ends with NULL. */
struct word_list {
    const char **words;
    size_t count;
};

void word_list_add(struct word_list *list, const char *word);

/* A table of these ends with {0}. */
struct flag {
    const char *names; /* "--long" or "-s, --long" */
    const char *value; /* its name in the help; NULL for a switch */
    const char *help;
    int32_t (*set)(const struct flag *flag, const char *text, thaw_error *error);
    void *target;
    uint64_t min;
    uint64_t max;
};

/* The ways to store a value, each with the type that its target must have. */
#define FLAG_TARGET(type, variable)                                                                \
    .target = _Generic(&(variable), __typeof__(type) * : &(variable))
#define AS_SWITCH(variable) .set = set_switch, FLAG_TARGET(bool, variable)
#define AS_BIT(variable, bit) .set = set_bit, FLAG_TARGET(uint32_t, variable), .min = (bit)
#define AS_TEXT(variable) .set = set_text, FLAG_TARGET(const char *, variable)
#define AS_INPUT_FILE(variable) .set = set_input_file, FLAG_TARGET(const char *, variable)
#define AS_LIST(variable) .set = add_word, FLAG_TARGET(struct word_list, variable)
#define AS_DURATION(variable) .set = set_duration, FLAG_TARGET(uint64_t, variable)
#define AS_RATE(variable) .set = set_rate, FLAG_TARGET(uint64_t, variable), .min = 1
#define AS_COUNT(variable, low, high)                                                              \
    .set = set_count, FLAG_TARGET(uint32_t, variable), .min = (low), .max = (high)
#define AS_SIZE(variable, low, high)                                                               \
    .set = set_size, FLAG_TARGET(uint64_t, variable), .min = (low), .max = (high)

typedef int32_t flag_setter(const struct flag *flag, const char *text, thaw_error *error);
flag_setter set_switch, set_bit, set_text, set_input_file, add_word, set_duration, set_rate,
    set_count, set_size;

int32_t parse_count(const char *text, uint32_t min, uint32_t max, uint32_t *count,
                    thaw_error *error);

/* Fills `cli` from the words after the command's name. Stops early if they ask for help. */
int32_t parse_arguments(char **words, bool *wants_help, thaw_error *error);

extern const struct flag machine_options[], kernel_options[], limit_options[],
    environment_options[], user_option[], timeout_option[], label_option[], console_option[],
    wait_option[], json_option[], common_options[], network_options[];

/* What every command takes that starts a sandbox, or resumes one to work in it. */
#define SANDBOX_OPTIONS limit_options, network_options, console_option

#endif
