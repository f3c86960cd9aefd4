/* Owned lists of strings that end with NULL. A NULL list is an empty one. */
#ifndef BASE_STRING_LIST_H
#define BASE_STRING_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* C does not add the inner const by itself. */
#define CONST_STRINGS(list) ((const char *const *)(list))

size_t strings_count(const char *const *list);
void strings_free(char **list);

static inline void strings_free_variable(char ***list)
{
    strings_free(*list);
}
#define AUTO_STRINGS __attribute__((cleanup(strings_free_variable)))

/* These return false when memory runs out, and leave the list usable. */
bool strings_add(char ***list, const char *text);
bool strings_add_all(char ***list, const char *const *more);

/* For lists of "key=value", such as an environment. A NULL value removes the key. */
const char *strings_get(const char *const *list, const char *key);
bool strings_set(char ***list, const char *key, const char *value);
bool strings_merge(char ***list, const char *const *pairs);

/* Adds to `list` the entries that start with `prefix`, with `new_prefix` in its place. */
bool strings_select(char ***list, const char *const *source, const char *prefix,
                    const char *new_prefix);
/* Removes the entries that start with `prefix`. */
void strings_drop(char **list, const char *prefix);

#endif
