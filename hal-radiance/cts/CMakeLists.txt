# radiance_cts is IREE's conformance suite, and radiance_driver_tests is ours. Both run on the
# device that NPU_DEVICE names. They are built as a part of IREE, or else by standalone/.

find_program(HAL_RADIANCE_NPU npu REQUIRED DOC "The npu command, to compile the tests' kernels")
if(TARGET gmock)
  set(_gtest gmock gtest)
else()
  find_package(GTest REQUIRED)
  set(_gtest GTest::gmock GTest::gtest)
endif()

set(_cts "${IREE_SOURCE_DIR}/runtime/src/iree/hal/cts")
set(_kernels "${CMAKE_CURRENT_BINARY_DIR}/kernels")
file(MAKE_DIRECTORY "${_kernels}")
set(_executables "${_kernels}/kernels.bin")
add_custom_command(OUTPUT "${_kernels}/kernels.bin"
  COMMAND "${HAL_RADIANCE_NPU}" cc -Wall -Wextra -Werror "${CMAKE_CURRENT_SOURCE_DIR}/kernels.c"
    -o "${_kernels}/kernels.bin"
  DEPENDS kernels.c "${HAL_RADIANCE_NPU}"
  VERBATIM)
file(GLOB _sources "${_cts}/testdata/*.mlir")
foreach(_source ${_sources})
  cmake_path(GET _source STEM _name)
  add_custom_command(OUTPUT "${_kernels}/${_name}.bin"
    COMMAND "${HAL_RADIANCE_NPU}" compile "${_source}" --output-dir "${_kernels}"
      --iree-compile-arg=--compile-mode=hal-executable
    COMMAND "${CMAKE_COMMAND}" -E rename "${_kernels}/${_name}.vmfb" "${_kernels}/${_name}.bin"
    DEPENDS "${_source}" "${HAL_RADIANCE_NPU}"
    VERBATIM)
  list(APPEND _executables "${_kernels}/${_name}.bin")
endforeach()
add_custom_target(radiance_test_kernels DEPENDS ${_executables})

add_library(radiance_test_options INTERFACE)
target_compile_features(radiance_test_options INTERFACE cxx_std_17)
target_link_libraries(radiance_test_options INTERFACE ${_gtest})
if(TARGET radiance_from_cargo)
  target_link_libraries(radiance_test_options INTERFACE radiance_from_cargo)
else()
  target_link_libraries(radiance_test_options INTERFACE
    iree::base::threading
    iree::base::tooling::flags
    iree::hal::drivers
    iree::hal::drivers::radiance
    iree::hal::memory::fixed_block_pool
    iree::hal::memory::passthrough_pool
    iree::hal::memory::tlsf_pool
    iree::io::file_handle)
endif()

file(GLOB _sources "${_cts}/util/*.cc")
add_library(radiance_test_base OBJECT ${_sources} "${_cts}/../../testing/temp_file.cc")
add_library(radiance_test_backend OBJECT backend.cc)
target_compile_definitions(radiance_test_backend PRIVATE "KERNEL_FOLDER=\"${_kernels}\"")
foreach(_library radiance_test_base radiance_test_backend)
  target_link_libraries(${_library} PUBLIC radiance_test_options)
endforeach()

file(GLOB _sources "${_cts}/*/*_test.cc")
add_executable(radiance_cts ${_sources})
target_precompile_headers(radiance_cts PRIVATE "${_cts}/util/test_base.h")
add_executable(radiance_driver_tests api_test.cc dispatch_test.cc memory_test.cc queue_test.cc)
foreach(_suite radiance_cts radiance_driver_tests)
  target_link_libraries(${_suite} PRIVATE radiance_test_base radiance_test_backend)
  set_target_properties(${_suite} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${IREE_BINARY_DIR}/tools")
  add_dependencies(${_suite} radiance_test_kernels)
  add_test(NAME ${_suite} COMMAND ${_suite})
endforeach()
radiance_warnings(radiance_test_backend)
radiance_warnings(radiance_driver_tests)
target_compile_definitions(radiance_driver_tests PRIVATE
  "NPU_PROGRAM=\"${HAL_RADIANCE_NPU}\""
  HAS_DIRECT=$<BOOL:${HAL_RADIANCE_ENABLE_DIRECT}>
  HAS_RPC=$<BOOL:${HAL_RADIANCE_ENABLE_RPC}>)
