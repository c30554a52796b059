# The driver as a part of IREE's own build. iree_runtime_plugin.cmake leads here.

find_program(HAL_RADIANCE_CARGO cargo REQUIRED)
set(HAL_RADIANCE_CARGO_TARGET_DIR "${CMAKE_CURRENT_BINARY_DIR}/cargo" CACHE PATH
  "Where Cargo builds the radiance driver")
set(HAL_RADIANCE_RUST_TARGET "" CACHE STRING "Rust's name for the target, when cross-compiling")

set(_features)
foreach(_transport direct kmod rpc)
  string(TOUPPER ${_transport} _toggle)
  if(HAL_RADIANCE_ENABLE_${_toggle})
    list(APPEND _features --features=${_transport})
  endif()
endforeach()
if(NOT _features)
  message(FATAL_ERROR "Turn on one of HAL_RADIANCE_ENABLE_DIRECT, _KMOD and _RPC")
endif()
if(HAL_RADIANCE_RUST_TARGET)
  list(APPEND _features --target=${HAL_RADIANCE_RUST_TARGET})
endif()

# It always runs, since only Cargo knows what is out of date.
set(_archive "${CMAKE_CURRENT_BINARY_DIR}/libhal_radiance.a")
add_custom_target(hal_radiance_cargo
  COMMAND "${HAL_RADIANCE_CARGO}" rustc --quiet --locked --release --lib --crate-type=staticlib
    --no-default-features ${_features} --target-dir "${HAL_RADIANCE_CARGO_TARGET_DIR}"
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different
    "${HAL_RADIANCE_CARGO_TARGET_DIR}/${HAL_RADIANCE_RUST_TARGET}/release/libhal_radiance.a"
    "${_archive}"
  BYPRODUCTS "${_archive}"
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  VERBATIM)

include(warnings.cmake)
add_library(iree_hal_drivers_radiance STATIC sys/layout.c)
add_library(iree::hal::drivers::radiance ALIAS iree_hal_drivers_radiance)
add_library(iree::hal::drivers::radiance::registration ALIAS iree_hal_drivers_radiance)
add_dependencies(iree_hal_drivers_radiance hal_radiance_cargo)
radiance_warnings(iree_hal_drivers_radiance)
target_include_directories(iree_hal_drivers_radiance PUBLIC
  "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_link_libraries(iree_hal_drivers_radiance PUBLIC
  "$<BUILD_INTERFACE:${_archive}>"
  "$<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/libhal_radiance.a>"
  iree::async
  iree::async::util::proactor_pool
  iree::base
  iree::hal
  iree::hal::local::profile
  iree::hal::local::transient_buffer
  iree::hal::memory::slab_provider
  iree::hal::utils::files
  ${CMAKE_DL_LIBS} m pthread)

# IREE exports the target that links us, so we must be in the same set.
iree_install_targets(TARGETS iree_hal_drivers_radiance)
set(_component COMPONENT IREEDevLibraries-Runtime EXCLUDE_FROM_ALL)
install(FILES "${_archive}" TYPE LIB ${_component})
install(DIRECTORY include/ TYPE INCLUDE ${_component})

if(HAL_RADIANCE_BUILD_TESTS)
  add_subdirectory(cts)
endif()
