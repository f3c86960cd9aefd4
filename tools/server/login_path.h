/*
 * The SDKs run everything in a login shell, whose /etc/profile sets a PATH of its own. So the shell
 * is made to put back, in front, each folder that it was started with and has lost.
 */
#ifndef TOOLS_SERVER_LOGIN_PATH_H
#define TOOLS_SERVER_LOGIN_PATH_H

#include <jansson.h>

/* Changes the array of words and the array of "NAME=value", if they start a login bash. */
void login_path_keep(json_t *words, json_t *variables);

/* Undoes that in a listing's array of arguments and object of variables. */
void login_path_hide(json_t *args, json_t *envs);

#endif
