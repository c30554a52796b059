// Creating radiance drivers and devices without a registry.

#ifndef IREE_HAL_DRIVERS_RADIANCE_API_H_
#define IREE_HAL_DRIVERS_RADIANCE_API_H_

#include "iree/base/api.h"
#include "iree/hal/api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum iree_hal_radiance_transport_backend_e {
  // The options' |uri|; without one, $NPU_DEVICE; without that, a kernel device
  // if there is one, and otherwise the emulator in this process.
  IREE_HAL_RADIANCE_TRANSPORT_BACKEND_AUTO = 0,
  // radiance://rpc: the emulator that `npu sim` serves.
  IREE_HAL_RADIANCE_TRANSPORT_BACKEND_RPC_COMPAT = 1,
  // radiance://direct: the emulator, in this process.
  IREE_HAL_RADIANCE_TRANSPORT_BACKEND_DIRECT_SUBMIT = 2,
  // radiance://kmod: the first device of the kernel module.
  IREE_HAL_RADIANCE_TRANSPORT_BACKEND_KMOD = 3,
} iree_hal_radiance_transport_backend_t;

// Which device to open. The strings need only outlive the call that takes them.
typedef struct iree_hal_radiance_device_options_t {
  iree_hal_radiance_transport_backend_t backend;
  // For RPC_COMPAT. Empty means the server's default.
  iree_string_view_t rpc_socket_path;
  // For AUTO: any device URI, such as radiance://kmod/1.
  iree_string_view_t uri;
} iree_hal_radiance_device_options_t;

typedef struct iree_hal_radiance_driver_options_t {
  // For the default device, and for an empty path.
  iree_hal_radiance_device_options_t default_device_options;
} iree_hal_radiance_driver_options_t;

// Sets the defaults, which a null pointer to options stands for as well.
IREE_API_EXPORT void iree_hal_radiance_device_options_initialize(
    iree_hal_radiance_device_options_t* out_options);
IREE_API_EXPORT void iree_hal_radiance_driver_options_initialize(
    iree_hal_radiance_driver_options_t* out_options);

// Opens a device. |create_params| must have a proactor pool.
IREE_API_EXPORT iree_status_t iree_hal_radiance_device_create(
    iree_string_view_t identifier,
    const iree_hal_radiance_device_options_t* options,
    const iree_hal_device_create_params_t* create_params,
    iree_allocator_t host_allocator, iree_hal_device_t** out_device);

// Makes a driver, whose devices have |identifier| as their id.
IREE_API_EXPORT iree_status_t iree_hal_radiance_driver_create(
    iree_string_view_t identifier,
    const iree_hal_radiance_driver_options_t* options,
    iree_allocator_t host_allocator, iree_hal_driver_t** out_driver);

#ifdef __cplusplus
}
#endif

#endif  // IREE_HAL_DRIVERS_RADIANCE_API_H_
