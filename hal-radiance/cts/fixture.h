// What the driver's own tests share.

#ifndef HAL_RADIANCE_CTS_FIXTURE_H_
#define HAL_RADIANCE_CTS_FIXTURE_H_

#include <memory>
#include <string>
#include <vector>

#include "iree/hal/cts/util/test_base.h"
#include "iree/hal/drivers/radiance/api.h"

namespace iree::hal::cts {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Buffer = Ref<iree_hal_buffer_t>;
using Device =
    std::unique_ptr<iree_hal_device_t, decltype(&iree_hal_device_release)>;

constexpr iree_hal_queue_affinity_t kFirstQueue = 1, kSecondQueue = 2;

// "OK", or the code and the message.
inline std::string Text(iree_status_t status) {
  return Status(std::move(status)).ToString();
}

#define EXPECT_REFUSED(call, code, words) \
  EXPECT_THAT(Text(call), ::testing::AllOf(HasSubstr(code), HasSubstr(words)))

class DriverFixture : public CtsTestBase<> {
 protected:
  const iree_allocator_t host_ = iree_allocator_system();
  SemaphoreList none_;

  SemaphoreList NewPoint() { return {device_, {0}, {1}}; }

  // Waits through the semaphore's vtable, which the suite mostly does not.
  static iree_status_t Wait(SemaphoreList& point) {
    return iree_hal_semaphore_wait(point.semaphores[0], point.payload_values[0],
                                   iree_make_timeout_ms(120000), 0);
  }

  static iree_status_t Signal(SemaphoreList& point) {
    return iree_hal_semaphore_list_signal(point, nullptr);
  }

  Buffer NewBuffer(std::vector<uint32_t> words) {
    Buffer buffer;
    IREE_CHECK_OK(CreateDeviceBufferWithData(words.data(), 4 * words.size(),
                                             buffer.out()));
    return buffer;
  }

  std::vector<uint32_t> Words(iree_hal_buffer_t* buffer) {
    return ReadBufferData<uint32_t>(buffer);
  }

  static iree_hal_buffer_ref_t Whole(iree_hal_buffer_t* buffer) {
    return iree_hal_make_buffer_ref(buffer, 0,
                                    iree_hal_buffer_byte_length(buffer));
  }

  iree_status_t Fill(iree_hal_queue_affinity_t queue, SemaphoreList& waits,
                     SemaphoreList& signals, iree_hal_buffer_t* target,
                     uint32_t word) {
    return iree_hal_device_queue_fill(device_, queue, waits, signals, target, 0,
                                      IREE_HAL_WHOLE_BUFFER, &word, 4, 0);
  }

  Ref<iree_hal_command_buffer_t> Begin(iree_hal_command_buffer_mode_t mode = 0) {
    Ref<iree_hal_command_buffer_t> commands;
    IREE_CHECK_OK(iree_hal_command_buffer_create(
        device_, mode, IREE_HAL_COMMAND_CATEGORY_ANY,
        IREE_HAL_QUEUE_AFFINITY_ANY, 0, commands.out()));
    IREE_CHECK_OK(iree_hal_command_buffer_begin(commands));
    return commands;
  }

  iree_status_t EndAndRun(iree_hal_command_buffer_t* commands) {
    IREE_RETURN_IF_ERROR(iree_hal_command_buffer_end(commands));
    SemaphoreList done = NewPoint();
    IREE_RETURN_IF_ERROR(iree_hal_device_queue_execute(
        device_, kFirstQueue, none_, done, commands, {}, 0));
    return Wait(done);
  }

  // Another context. With no options, it is on the device under test.
  iree_status_t Open(const iree_hal_radiance_device_options_t* options,
                     Device* out) {
    IREE_RETURN_IF_ERROR(context_.Initialize(host_));
    iree_hal_device_t* device = nullptr;
    iree_status_t status = iree_hal_radiance_device_create(
        IREE_SV("other"), options, context_.params(), host_, &device);
    out->reset(device);
    return status;
  }

  static Device NoDevice() { return {nullptr, iree_hal_device_release}; }

  iree_const_byte_span_t Kernels() {
    return executable_data(IREE_SV("kernels.bin"));
  }

  static iree_status_t Load(iree_hal_device_t* device, const char* format,
                            iree_const_byte_span_t data,
                            Ref<iree_hal_executable_t>* out) {
    Ref<iree_hal_executable_cache_t> cache;
    IREE_RETURN_IF_ERROR(
        iree_hal_executable_cache_create(device, IREE_SV("test"), cache.out()));
    iree_hal_executable_params_t params;
    iree_hal_executable_params_initialize(&params);
    params.executable_format = iree_make_cstring_view(format);
    params.executable_data = data;
    return iree_hal_executable_cache_prepare_executable(cache, &params,
                                                        out->out());
  }

  // Dispatches a function of kernels.c on the first queue.
  iree_status_t Launch(iree_hal_device_t* device, const char* name,
                       SemaphoreList& waits, SemaphoreList& signals,
                       std::vector<uint32_t> constants,
                       std::vector<iree_hal_buffer_ref_t> bindings,
                       uint32_t workgroups = 1, uint64_t flags = 0) {
    Ref<iree_hal_executable_t> executable;
    IREE_RETURN_IF_ERROR(
        Load(device, executable_format(), Kernels(), &executable));
    iree_hal_executable_function_t function;
    IREE_RETURN_IF_ERROR(iree_hal_executable_lookup_function_by_name(
        executable, iree_make_cstring_view(name), &function));
    return iree_hal_device_queue_dispatch(
        device, kFirstQueue, waits, signals, executable, function,
        iree_hal_make_static_dispatch_config(workgroups, 1, 1),
        iree_make_const_byte_span(constants.data(), 4 * constants.size()),
        {bindings.size(), bindings.data()}, flags);
  }

  // Keeps the first queue busy until |Unblock|, and then signals |done|.
  void Block(SemaphoreList& done) {
    flag_ = NewBuffer({0});
    IREE_CHECK_OK(Launch(device_, "spin", none_, done, {}, {Whole(flag_)}));
  }

  void Unblock() { IREE_CHECK_OK(Fill(kSecondQueue, none_, none_, flag_, 1)); }

 private:
  DeviceCreateContext context_;
  Buffer flag_;
};

}  // namespace iree::hal::cts

#endif  // HAL_RADIANCE_CTS_FIXTURE_H_
