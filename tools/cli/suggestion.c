/* Guesses which command was meant. */
#include <string.h>

#include "tools/cli/cli.h"

#define WORD_MAX 32
#define MISTAKES_MAX 2

/* What other tools call them. */
static const struct {
    const char *word;
    const char *command;
} synonyms[] = {
    {"list", "ls"},   {"remove", "rm"},       {"delete", "rm"},         {"copy", "cp"},
    {"mv", "rename"}, {"images", "image ls"}, {"build", "image add"},   {"pull", "image add"},
    {"ssh", "shell"}, {"clone", "fork"},      {"rollback", "reset"},    {"restore", "reset"},
    {"du", "df"},     {"new", "create"},      {"version", "--version"},
};

/* How many letters must be added, dropped, changed or swapped with a neighbour. */
static size_t edit_distance(const char *from, size_t from_length, const char *to, size_t to_length)
{
    size_t cost[WORD_MAX + 1][WORD_MAX + 1];
    for (size_t i = 0; i <= from_length; i++) {
        for (size_t j = 0; j <= to_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t least = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            least =
                MIN(least, cost[i - 1][j - 1] + (strncasecmp(from + i - 1, to + j - 1, 1) != 0));
            bool is_swap = i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1];
            cost[i][j] = is_swap ? MIN(least, cost[i - 2][j - 2] + 1) : least;
        }
    }
    return cost[from_length][to_length];
}

const char *suggest_command(const char *word)
{
    for (size_t i = 0; i < COUNT_OF(synonyms); i++) {
        if (strcasecmp(word, synonyms[i].word) == 0)
            return synonyms[i].command;
    }
    size_t length = strlen(word);
    /* Two mistakes would turn any short word into any other. */
    size_t least = MIN(MISTAKES_MAX, length / 2) + 1;
    const char *nearest = NULL;
    for (size_t i = 0; commands[i] && length <= WORD_MAX; i++) {
        const char *name = commands[i]->name;
        size_t distance = edit_distance(word, length, name, MIN(strcspn(name, " "), WORD_MAX));
        if (distance < least) {
            least = distance;
            nearest = name;
        }
    }
    return nearest;
}
