#ifndef IREE_HAL_DRIVERS_RADIANCE_REGISTRATION_DRIVER_MODULE_H_
#define IREE_HAL_DRIVERS_RADIANCE_REGISTRATION_DRIVER_MODULE_H_

#include "iree/base/api.h"
#include "iree/hal/api.h"

#ifdef __cplusplus
extern "C" {
#endif

// Adds the driver `radiance` to |registry|.
IREE_API_EXPORT iree_status_t
iree_hal_radiance_driver_module_register(iree_hal_driver_registry_t* registry);

#ifdef __cplusplus
}
#endif

#endif  // IREE_HAL_DRIVERS_RADIANCE_REGISTRATION_DRIVER_MODULE_H_
