// IREE's own build generates this function for its plugins.

#include "iree/hal/drivers/radiance/registration/driver_module.h"

iree_status_t iree_hal_register_external_drivers(
    iree_hal_driver_registry_t* registry) {
  return iree_hal_radiance_driver_module_register(registry);
}
