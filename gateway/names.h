/*
 * The guest never learns a name's real address. It gets one that stands for the name, so the
 * gateway knows which name each connection is for. The table grants nothing by itself.
 */
#ifndef GATEWAY_NAMES_H
#define GATEWAY_NAMES_H

#include "base/buffer.h"
#include "gateway/packet.h"
#include "gateway/policy.h"

#define NAME_OF_GATEWAY "gateway.thaw.internal"
#define NAME_OF_HOST "host.thaw.internal"

uint32_t names_address_of(const char *name);

/* What the guest means by `endpoint`. False for an address of ours that stands for nothing. */
bool names_destination(struct endpoint endpoint, bool udp, struct destination *to,
                       struct reason *reason);

/* A guest remembers addresses, so the table goes into its snapshots, as "NUMBER:NAME ...". */
void names_save(struct buffer *text);
void names_load(const char *text);

/*
 * Passes over the addresses that dead gateways may have handed out since the table was saved. The
 * guest may still use those, and they must not come to mean other names.
 */
void names_skip_lost(unsigned deaths);

#endif
