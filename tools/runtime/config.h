/*
 * config.json, and the parts of it that `exec` and `update` are given. Loading checks the type of
 * all that is read later, so what follows needs no checks. What is missing reads as NULL or 0.
 */
#ifndef TOOLS_RUNTIME_CONFIG_H
#define TOOLS_RUNTIME_CONFIG_H

#include "tools/runtime/runtime.h"

#define POD_ID_ANNOTATION "io.kubernetes.cri.sandbox-id"

/*
 * `part` is the file's place in a configuration, such as "process", or "" for a whole one. The
 * result always has the shape of a whole one. A `path` of "-" is stdin.
 */
int32_t config_load(const char *path, const char *part, json_t **config, thaw_error *error);

/* A `path` is keys with dots between them. null reads as missing. */
json_t *value_at(const json_t *parent, const char *path);
const char *text_at(const json_t *parent, const char *path);
uint64_t unsigned_at(const json_t *parent, const char *path);
int64_t signed_at(const json_t *parent, const char *path);
bool is_true_at(const json_t *parent, const char *path);
const char *annotation(const json_t *config, const char *key);

/* Goes through an array, which may be missing. */
#define FOR_EACH_AT(item, parent, path)                                                            \
    for (json_t *item##_list = value_at(parent, path), *(item) = NULL; item##_list;                \
         item##_list = NULL)                                                                       \
        for (size_t item##_index = 0; ((item) = json_array_get(item##_list, item##_index));        \
             item##_index++)

/* The container that only holds a pod's namespaces, and so needs no guest. */
bool is_pod_sandbox(const json_t *config);
bool is_in_pod(const json_t *config);

/* Fails with "SETTING is not supported: WHY". */
#define refuse(error, why, ...)                                                                    \
    error_prefix(error, fail(error, THAW_E_UNSUPPORTED, "not supported: %s", why), __VA_ARGS__)

/* In schema.c. Checks what lies within `part`. */
int32_t schema_check(const json_t *config, const char *part, thaw_error *error);

/* A table of these ends with {0}. */
struct named {
    const char *name;
    uint64_t value;
};

#define NAMED(constant)                                                                            \
    {                                                                                              \
#constant, constant                                                                        \
    }

const struct named *find_named(const struct named *table, const char *name);

#endif
