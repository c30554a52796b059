// Offers the driver, and the executables compiled for it, to IREE's test suites.

#include <fstream>
#include <iterator>
#include <map>
#include <string>

#include "iree/hal/cts/util/registry.h"
#include "iree/hal/drivers/init.h"

namespace iree::hal::cts {
namespace {

// Goes the way of IREE's tools, which tests the plugin's registration too.
iree_status_t CreateDevice(const iree_hal_device_create_params_t* params,
                           iree_hal_driver_t** out_driver,
                           iree_hal_device_t** out_device) {
  const iree_allocator_t host = iree_allocator_system();
  static iree_hal_driver_registry_t* const registry = [] {
    IREE_CHECK_OK(iree_hal_register_all_available_drivers(
        iree_hal_driver_registry_default()));
    return iree_hal_driver_registry_default();
  }();
  // The suite would skip every test on an unavailable device.
  IREE_CHECK_OK(iree_hal_driver_registry_try_create(
      registry, IREE_SV("radiance"), host, out_driver));
  IREE_CHECK_OK(iree_hal_driver_create_default_device(*out_driver, params, host,
                                                      out_device));
  return iree_ok_status();
}

iree_const_byte_span_t ReadExecutable(iree_string_view_t name) {
  static std::map<std::string, std::string> files;
  const std::string path = KERNEL_FOLDER "/" + std::string(name.data, name.size);
  auto [file, is_new] = files.try_emplace(path);
  if (is_new) {
    std::ifstream stream(path, std::ios::binary);
    file->second.assign(std::istreambuf_iterator<char>(stream), {});
  }
  return iree_make_const_byte_span(file->second.data(), file->second.size());
}

[[maybe_unused]] const bool kIsRegistered = [] {
  BackendConfig backend = {};
  backend.name = "radiance";
  backend.info.name = backend.name;
  backend.info.factory = CreateDevice;
  backend.tags = {"async_queue", "events",   "file_io",
                  "host_calls",  "indirect", "mapping"};
  backend.executable_formats = {{"muon", "radiance-muon-elf", ReadExecutable}};
  CtsRegistry::RegisterBackend(backend);
  return true;
}();

}  // namespace
}  // namespace iree::hal::cts
