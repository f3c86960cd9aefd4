/* virtio-balloon, for free page reporting alone: it never asks the guest to give anything up. */
#ifndef DEVICES_BALLOON_H
#define DEVICES_BALLOON_H

#include "devices/device.h"

extern const struct device_type balloon_type;

uint16_t balloon_reports_served(struct device *device);

#endif
