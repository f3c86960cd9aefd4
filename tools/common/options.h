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

struct command;
struct invocation;

/* One option as it came on the command line. */
struct given_option {
    struct invocation *cli;
    const struct flag *flag;
    const char *text;
    void *target;
};

typedef int32_t flag_setter(const struct given_option *given, thaw_error *error);
flag_setter set_switch, set_bit, set_text, set_either, set_input_file, add_word, set_duration,
    set_rate, set_count, set_size, set_signal, add_variable;

/* A table of these ends with {0}. */
struct flag {
    const char *names; /* "--long" or "-s, --long" */
    const char *value; /* its name in the help; NULL for a switch */
    const char *help;
    flag_setter *set;
    size_t offset; /* of its target in the invocation, or if `is_own` in the command's own state */
    bool is_own;
    uint64_t min;
    uint64_t max;
    const char *choices[2];
};

/* A place is a struct and one of its members. A command defines OWN like this for its own. */
#define SHARED(member) struct invocation, member
#define IS_OWN(owner) .is_own = !__builtin_types_compatible_p(owner, struct invocation)
#define FLAG_AT(owner, member) IS_OWN(owner), .offset = offsetof(owner, member)
#define FLAG_OF_TYPE(type, owner, member)                                                          \
    IS_OWN(owner), .offset = _Generic(((owner *)0)->member, typeof(type) : offsetof(owner, member))

/* The ways to store a value, each with the type that its place must have. */
#define AS_CUSTOM(setter, place) .set = (setter), FLAG_AT(place)
#define AS_SWITCH(place) .set = set_switch, FLAG_OF_TYPE(bool, place)
#define AS_BIT(place, bit) .set = set_bit, FLAG_OF_TYPE(uint32_t, place), .min = (bit)
#define AS_TEXT(place) .set = set_text, FLAG_OF_TYPE(const char *, place)
#define AS_EITHER(place, ...)                                                                      \
    .set = set_either, FLAG_OF_TYPE(const char *, place), .choices = {__VA_ARGS__}
#define AS_INPUT_FILE(place) .set = set_input_file, FLAG_OF_TYPE(const char *, place)
#define AS_LIST(place) .set = add_word, FLAG_OF_TYPE(struct word_list, place)
#define AS_DURATION(place) .set = set_duration, FLAG_OF_TYPE(uint64_t, place)
#define AS_RATE(place) .set = set_rate, FLAG_OF_TYPE(uint64_t, place), .min = 1
#define AS_SIGNAL(place) .set = set_signal, FLAG_OF_TYPE(uint32_t, place)
#define AS_COUNT(place, low, high)                                                                 \
    .set = set_count, FLAG_OF_TYPE(uint32_t, place), .min = (low), .max = (high)
#define AS_SIZE(place, low, high)                                                                  \
    .set = set_size, FLAG_OF_TYPE(uint64_t, place), .min = (low), .max = (high)

int32_t check_input_file(const char *path, thaw_error *error);
int32_t parse_count(const char *text, uint32_t min, uint32_t max, uint32_t *count,
                    thaw_error *error);
int32_t parse_signal(const char *text, uint32_t *signal, thaw_error *error);

/* Fills `cli` from the words after the command's name. Stops early if they ask for help. */
int32_t parse_arguments(struct invocation *cli, char **words, bool *wants_help, thaw_error *error);

extern const struct flag machine_options[], kernel_options[], limit_options[],
    environment_options[], user_option[], timeout_option[], label_option[], console_option[],
    wait_option[], json_option[], common_options[], network_options[], mount_option[];

/* What every command takes that starts a sandbox, or resumes one to work in it. */
#define SANDBOX_OPTIONS limit_options, mount_option, network_options, console_option

#endif
