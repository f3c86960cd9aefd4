/* virtio-rng. */
#ifndef DEVICES_RNG_H
#define DEVICES_RNG_H

#include "devices/device.h"

extern const struct device_type rng_type;

#endif
