/* Which layers a store has, and the text in which it tells another. */
#ifndef LIB_STORE_LAYERS_H
#define LIB_STORE_LAYERS_H

#include "lib/store/store.h"
#include "snapshot/stream.h"

/* Marks as sent each layer that `except`, a list from thaw_store_layers or NULL, does not name. */
int32_t layers_choose(struct stream_layers *list, const char *except, thaw_error *error);

/* Opens those of a stream's layers that the store has, and links them into `layers`. */
int32_t layers_borrow(const thaw_store *store, struct stream_layers *list,
                      struct layer_directory *layers, thaw_error *error);

#endif
