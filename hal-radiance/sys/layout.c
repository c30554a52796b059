// Stops a CMake build whose IREE is laid out unlike the one that the bindings
// come from: another release, or one with other options, such as tracing.

#include "bindings.h"
#include "iree/hal/drivers/radiance/api.h"

#define CHECK_SIZE(type, size)        \
  static_assert(sizeof(type) == size, \
                #type " differs from the radiance driver's bindings")

CHECK_SIZE(iree_async_semaphore_t, 96);
CHECK_SIZE(iree_hal_buffer_t, 104);
CHECK_SIZE(iree_hal_command_buffer_t, 56);
CHECK_SIZE(iree_hal_allocator_statistics_t, 48);
CHECK_SIZE(iree_hal_buffer_params_t, 32);
CHECK_SIZE(iree_hal_device_topology_info_t, 56);
CHECK_SIZE(iree_hal_device_capabilities_t, 56);
CHECK_SIZE(iree_hal_dispatch_config_t, 64);
CHECK_SIZE(iree_hal_executable_function_info_t, 48);
CHECK_SIZE(iree_hal_device_profiling_options_t, 88);
CHECK_SIZE(iree_hal_profile_chunk_metadata_t, 96);
CHECK_SIZE(iree_hal_profile_command_operation_record_t, 120);
CHECK_SIZE(iree_hal_profile_counter_sample_record_t, 112);
CHECK_SIZE(iree_hal_local_profile_recorder_options_t, 112);
CHECK_SIZE(iree_hal_local_profile_dispatch_event_info_t, 96);
CHECK_SIZE(iree_hal_local_profile_queue_event_info_t, 96);
CHECK_SIZE(iree_hal_local_profile_queue_device_event_info_t, 80);
CHECK_SIZE(iree_hal_local_profile_host_execution_event_info_t, 144);
CHECK_SIZE(iree_hal_allocator_vtable_t, 160);
CHECK_SIZE(iree_hal_buffer_vtable_t, 48);
CHECK_SIZE(iree_hal_channel_vtable_t, 24);
CHECK_SIZE(iree_hal_command_buffer_vtable_t, 136);
CHECK_SIZE(iree_hal_device_vtable_t, 288);
CHECK_SIZE(iree_hal_driver_vtable_t, 40);
CHECK_SIZE(iree_hal_executable_cache_vtable_t, 32);
CHECK_SIZE(iree_hal_executable_vtable_t, 48);
CHECK_SIZE(iree_hal_semaphore_vtable_t, 56);
CHECK_SIZE(iree_hal_slab_provider_vtable_t, 64);
CHECK_SIZE(iree_hal_radiance_driver_options_t, 40);
