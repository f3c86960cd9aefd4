/* Cells, which take turns in the live Python interpreter of their context. */
#ifndef GUEST_INIT_EVAL_H
#define GUEST_INIT_EVAL_H

#include "guest-init/client.h"

request_handler eval_start;
request_handler eval_forget;

#endif
