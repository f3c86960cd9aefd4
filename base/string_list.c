#include "base/string_list.h"

#include <stdio.h>
#include <string.h>

#include "base/util.h"

size_t strings_count(const char *const *list)
{
    size_t count = 0;
    while (list && list[count])
        count++;
    return count;
}

void strings_free(char **list)
{
    for (size_t i = 0; list && list[i]; i++)
        free(list[i]);
    free(list);
}

bool strings_add(char ***list, const char *text)
{
    size_t count = strings_count(CONST_STRINGS(*list));
    char **grown = reallocarray(*list, count + 2, sizeof *grown);
    if (!grown)
        return false;
    *list = grown;
    grown[count] = strdup(text);
    grown[count + 1] = NULL;
    return grown[count] != NULL;
}

bool strings_add_all(char ***list, const char *const *more)
{
    for (size_t i = 0; more && more[i]; i++) {
        if (!strings_add(list, more[i]))
            return false;
    }
    return true;
}

static bool has_key(const char *pair, const char *key, size_t key_length)
{
    return strncmp(pair, key, key_length) == 0 && pair[key_length] == '=';
}

static void remove_key(char **list, const char *key, size_t key_length)
{
    size_t kept = 0;
    for (size_t i = 0; list && list[i]; i++) {
        char *pair = TAKE_POINTER(list[i]);
        if (has_key(pair, key, key_length))
            free(pair);
        else
            list[kept++] = pair;
    }
}

const char *strings_get(const char *const *list, const char *key)
{
    size_t key_length = strlen(key);
    for (size_t i = 0; list && list[i]; i++) {
        if (has_key(list[i], key, key_length))
            return list[i] + key_length + 1;
    }
    return NULL;
}

bool strings_set(char ***list, const char *key, const char *value)
{
    char *pair = NULL;
    if (value && asprintf(&pair, "%s=%s", key, value) < 0)
        return false;
    remove_key(*list, key, strlen(key));
    bool added = !pair || strings_add(list, pair);
    free(pair);
    return added;
}

bool strings_merge(char ***list, const char *const *pairs)
{
    for (size_t i = 0; pairs && pairs[i]; i++) {
        remove_key(*list, pairs[i], strcspn(pairs[i], "="));
        if (!strings_add(list, pairs[i]))
            return false;
    }
    return true;
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not model cleanup attributes */
bool strings_select(char ***list, const char *const *source, const char *prefix,
                    const char *new_prefix)
{
    for (size_t i = 0; source && source[i]; i++) {
        if (!starts_with(source[i], prefix))
            continue;
        const char *rest = source[i] + strlen(prefix);
        AUTO_FREE char *entry = malloc(strlen(new_prefix) + strlen(rest) + 1);
        if (!entry)
            return false;
        stpcpy(stpcpy(entry, new_prefix), rest);
        if (!strings_add(list, entry))
            return false;
    }
    return true;
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */

void strings_drop(char **list, const char *prefix)
{
    size_t kept = 0;
    for (size_t i = 0; list && list[i]; i++) {
        char *entry = TAKE_POINTER(list[i]);
        if (starts_with(entry, prefix))
            free(entry);
        else
            list[kept++] = entry;
    }
}
