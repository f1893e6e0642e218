/* The DOCA functions that rackqual calls, one a line. `rackqual-agent doctor` compiles this after
 * the SDK's own headers, where any difference is an error. After a change, run scripts/bindings. */
#pragma once

const char *doca_version_runtime(void);
const char *doca_error_get_name(doca_error_t error);

doca_error_t doca_devinfo_create_list(struct doca_devinfo ***list, uint32_t *count);
doca_error_t doca_devinfo_destroy_list(struct doca_devinfo **list);
doca_error_t doca_devinfo_get_ibdev_name(const struct doca_devinfo *info, char *name, uint32_t size);
doca_error_t doca_dev_open(struct doca_devinfo *info, struct doca_dev **dev);
doca_error_t doca_dev_close(struct doca_dev *dev);

doca_error_t doca_dpa_cap_is_supported(const struct doca_devinfo *info);
doca_error_t doca_dpa_create(struct doca_dev *dev, struct doca_dpa **dpa);
doca_error_t doca_dpa_set_app(struct doca_dpa *dpa, struct doca_dpa_app *app);
doca_error_t doca_dpa_start(struct doca_dpa *dpa);
doca_error_t doca_dpa_stop(struct doca_dpa *dpa);
doca_error_t doca_dpa_destroy(struct doca_dpa *dpa);
doca_error_t doca_dpa_get_kernel_max_run_time(const struct doca_dpa *dpa, unsigned long long *seconds);
doca_error_t doca_dpa_get_total_num_eus_available(struct doca_dpa *dpa, unsigned int *count);
doca_error_t doca_dpa_peek_at_last_error(const struct doca_dpa *dpa);
doca_error_t doca_dpa_rpc(struct doca_dpa *dpa, doca_dpa_func_t *function, uint64_t *result, ...);

doca_error_t doca_dpa_mem_alloc(struct doca_dpa *dpa, size_t size, doca_dpa_dev_uintptr_t *address);
doca_error_t doca_dpa_mem_free(struct doca_dpa *dpa, doca_dpa_dev_uintptr_t address);
doca_error_t doca_dpa_h2d_memcpy(struct doca_dpa *dpa, doca_dpa_dev_uintptr_t to, void *from, size_t size);
doca_error_t doca_dpa_d2h_memcpy(struct doca_dpa *dpa, void *to, doca_dpa_dev_uintptr_t from, size_t size);

doca_error_t doca_dpa_eu_affinity_create(struct doca_dpa *dpa, struct doca_dpa_eu_affinity **affinity);
doca_error_t doca_dpa_eu_affinity_set(struct doca_dpa_eu_affinity *affinity, unsigned int unit);
doca_error_t doca_dpa_eu_affinity_destroy(struct doca_dpa_eu_affinity *affinity);

doca_error_t doca_dpa_thread_create(struct doca_dpa *dpa, struct doca_dpa_thread **thread);
doca_error_t doca_dpa_thread_set_affinity(struct doca_dpa_thread *thread, const struct doca_dpa_eu_affinity *affinity);
doca_error_t doca_dpa_thread_set_func_arg(struct doca_dpa_thread *thread, doca_dpa_func_t *function, uint64_t argument);
doca_error_t doca_dpa_thread_set_local_storage(struct doca_dpa_thread *thread, doca_dpa_dev_uintptr_t address);
doca_error_t doca_dpa_thread_start(struct doca_dpa_thread *thread);
doca_error_t doca_dpa_thread_run(struct doca_dpa_thread *thread);
doca_error_t doca_dpa_thread_stop(struct doca_dpa_thread *thread);
doca_error_t doca_dpa_thread_destroy(struct doca_dpa_thread *thread);

doca_error_t doca_dpa_notification_completion_create(struct doca_dpa *dpa, struct doca_dpa_thread *thread, struct doca_dpa_notification_completion **completion);
doca_error_t doca_dpa_notification_completion_start(struct doca_dpa_notification_completion *completion);
doca_error_t doca_dpa_notification_completion_get_dpa_handle(struct doca_dpa_notification_completion *completion, doca_dpa_dev_notification_completion_t *handle);
doca_error_t doca_dpa_notification_completion_stop(struct doca_dpa_notification_completion *completion);
doca_error_t doca_dpa_notification_completion_destroy(struct doca_dpa_notification_completion *completion);

doca_error_t doca_sync_event_create(struct doca_sync_event **event);
doca_error_t doca_sync_event_add_publisher_location_dpa(struct doca_sync_event *event, struct doca_dpa *dpa);
doca_error_t doca_sync_event_add_subscriber_location_cpu(struct doca_sync_event *event, struct doca_dev *dev);
doca_error_t doca_sync_event_start(struct doca_sync_event *event);
doca_error_t doca_sync_event_get_dpa_handle(struct doca_sync_event *event, struct doca_dpa *dpa, doca_dpa_dev_sync_event_t *handle);
doca_error_t doca_sync_event_get(struct doca_sync_event *event, uint64_t *value);
doca_error_t doca_sync_event_stop(struct doca_sync_event *event);
doca_error_t doca_sync_event_destroy(struct doca_sync_event *event);
