/* Reads what /proc and /sys say of the host, and keeps scratch folders. */
#ifndef TOOLS_COMMON_HOST_H
#define TOOLS_COMMON_HOST_H

/* For nftw. */
#define OPEN_FOLDERS_MAX 16

/* What follows `key` on the first line that starts with it, or NULL. The caller frees that. */
char *proc_text(const char *path, const char *key);

/* The same as a number, or -1. */
double proc_number(const char *path, const char *key);

/* Where a command may make a folder for files that it removes again. */
const char *scratch_folder(void);
void remove_tree(const char *folder);

#endif
