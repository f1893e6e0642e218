/* The DOCA types that rackqual_doca.h needs, where there is no SDK to give them. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* DOCA has more, and adds to them. These are the ones that rackqual tells apart. */
typedef enum doca_error {
    DOCA_SUCCESS = 0,
    DOCA_ERROR_IN_USE = 3,
    DOCA_ERROR_NOT_SUPPORTED = 4,
    DOCA_ERROR_INVALID_VALUE = 6,
    DOCA_ERROR_NO_MEMORY = 7,
    DOCA_ERROR_BAD_STATE = 18,
    DOCA_ERROR_DRIVER = 21,
} doca_error_t;

enum doca_sizes {
    DOCA_DEVINFO_IBDEV_NAME_SIZE = 64,
};

struct doca_dev;
struct doca_devinfo;
struct doca_dpa;
struct doca_dpa_app;
struct doca_dpa_eu_affinity;
struct doca_dpa_notification_completion;
struct doca_dpa_thread;
struct doca_sync_event;

typedef uint64_t doca_dpa_dev_uintptr_t;
typedef uint64_t doca_dpa_dev_notification_completion_t;
typedef uint64_t doca_dpa_dev_sync_event_t;
typedef void doca_dpa_func_t(void);
