/* The device side of DOCA, as far as the kernels use it, for compilers other than dpacc. */
#pragma once
#include <stdint.h>

#define __dpa_global__
#define __dpa_rpc__

typedef uint64_t doca_dpa_dev_uintptr_t;
typedef uint64_t doca_dpa_dev_notification_completion_t;

doca_dpa_dev_uintptr_t doca_dpa_dev_thread_get_local_storage(void);
void doca_dpa_dev_thread_notify(doca_dpa_dev_notification_completion_t handle);
void doca_dpa_dev_thread_reschedule(void);
