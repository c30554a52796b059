# The tests alone, linked against the driver and the IREE that Cargo has built. scripts/cts uses it.

cmake_minimum_required(VERSION 3.21)
project(radiance_cts C CXX)

set(HAL_RADIANCE_ARCHIVE "" CACHE FILEPATH "Cargo's libcts_driver.a")
set(HAL_RADIANCE_ENABLE_DIRECT ON)
set(HAL_RADIANCE_ENABLE_RPC ON)
cmake_path(SET _driver NORMALIZE "${CMAKE_CURRENT_SOURCE_DIR}/../..")

execute_process(COMMAND "${_driver}/sys/source" OUTPUT_VARIABLE IREE_SOURCE_DIR
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set(IREE_BINARY_DIR "${CMAKE_CURRENT_BINARY_DIR}")
# Ask again if the version changes, or if the source is no longer there.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  "${_driver}/../Cargo.lock" "${IREE_SOURCE_DIR}/CMakeLists.txt")

include("${_driver}/warnings.cmake")
add_library(radiance_from_cargo STATIC register.c "${_driver}/sys/layout.c")
radiance_warnings(radiance_from_cargo)
target_include_directories(radiance_from_cargo PUBLIC "${_driver}/include")
target_include_directories(radiance_from_cargo SYSTEM PUBLIC "${IREE_SOURCE_DIR}/runtime/src")
# As in sys/bundle.rs, but with the assertions of the tests and of IREE's headers left on.
target_compile_definitions(radiance_from_cargo PUBLIC
  IREE_ALLOCATOR_SYSTEM_CTL=iree_allocator_libc_ctl IREE_STATUS_MODE=2 IREE_THREADING_ENABLE=1)
target_link_libraries(radiance_from_cargo PUBLIC "${HAL_RADIANCE_ARCHIVE}" ${CMAKE_DL_LIBS} m pthread)
# Only the archive calls it, and the linker has passed this library by then.
target_link_options(radiance_from_cargo PUBLIC
  LINKER:--undefined=iree_hal_register_external_drivers LINKER:--gc-sections)

add_subdirectory(.. cts)
