# IREE includes this when IREE_CMAKE_PLUGIN_PATHS names this folder.

# Each toggle takes its default from Merlin's, if that is set.
function(radiance_option name merlin_name default help)
  if(DEFINED ${merlin_name})
    set(default "${${merlin_name}}")
  endif()
  option(${name} "${help}" "${default}")
endfunction()

radiance_option(HAL_RADIANCE_ENABLE MERLIN_RUNTIME_ENABLE_HAL_RADIANCE ON
  "Build the radiance HAL driver")
radiance_option(HAL_RADIANCE_BUILD_TESTS MERLIN_HAL_RADIANCE_BUILD_TESTS OFF
  "Build the radiance driver's tests and IREE's conformance suite for it")
radiance_option(HAL_RADIANCE_ENABLE_DIRECT MERLIN_HAL_RADIANCE_ENABLE_DIRECT_SUBMIT ON
  "Include radiance://direct, and with it the emulator")
radiance_option(HAL_RADIANCE_ENABLE_KMOD MERLIN_HAL_RADIANCE_ENABLE_KMOD ON
  "Include radiance://kmod")
radiance_option(HAL_RADIANCE_ENABLE_RPC MERLIN_HAL_RADIANCE_ENABLE_RPC_COMPAT ON
  "Include radiance://rpc")

set(_drivers ${IREE_EXTERNAL_HAL_DRIVERS})
list(REMOVE_ITEM _drivers radiance)
if(HAL_RADIANCE_ENABLE)
  iree_register_external_hal_driver(
    NAME radiance
    SOURCE_DIR "${CMAKE_CURRENT_LIST_DIR}"
    DRIVER_TARGET iree::hal::drivers::radiance::registration
    REGISTER_FN iree_hal_radiance_driver_module_register)
  list(APPEND _drivers radiance)
endif()
set(IREE_EXTERNAL_HAL_DRIVERS "${_drivers}" CACHE STRING "External HAL drivers" FORCE)
