/* A JSON result as a table for people. */
#ifndef TOOLS_CLI_FIGURES_H
#define TOOLS_CLI_FIGURES_H

#include <jansson.h>

enum list_layout {
    LIST_ON_ONE_LINE,
    LINE_FOR_EACH_ITEM,
};

/* Prints each key with its value. Sizes and dates are told by how their keys end. */
void print_figures(json_t *figures, enum list_layout layout);

#endif
