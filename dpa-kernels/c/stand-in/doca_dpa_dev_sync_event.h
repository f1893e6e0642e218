#pragma once
#include <stdint.h>

typedef uint64_t doca_dpa_dev_sync_event_t;

void doca_dpa_dev_sync_event_update_add(doca_dpa_dev_sync_event_t handle, uint64_t value);
