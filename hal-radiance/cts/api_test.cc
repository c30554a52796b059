// api.h, URIs and queries.

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "fixture.h"

namespace iree::hal::cts {

class Api : public DriverFixture {
 protected:
  static int64_t Query(iree_hal_device_t* device, const char* category,
                       const char* key) {
    int64_t value = -1;
    IREE_EXPECT_OK(
        iree_hal_device_query_i64(device, iree_make_cstring_view(category),
                                  iree_make_cstring_view(key), &value));
    return value;
  }
};

TEST_P(Api, TheDeviceAnswersToLocalAndToOneFormat) {
  EXPECT_EQ(Query(device_, "hal.device.id", "local*"), 1);
  EXPECT_EQ(Query(device_, "hal.device.id", "radiance"), 1);
  EXPECT_EQ(Query(device_, "hal.device.id", "vulkan*"), 0);
  EXPECT_EQ(Query(device_, "hal.executable.format", "radiance-muon-elf"), 1);
  EXPECT_EQ(Query(device_, "hal.executable.format", "embedded-elf-riscv_32"), 0);
  EXPECT_EQ(Query(device_, "hal.device", "concurrency"), 2);
}

TEST_P(Api, BadOptionsAreRefused) {
  iree_hal_radiance_device_options_t options;
  iree_hal_radiance_device_options_initialize(&options);
  Device device = NoDevice();
  options.uri = IREE_SV("radiance://direct?colour=red");
  EXPECT_REFUSED(Open(&options, &device), "INVALID_ARGUMENT", "colour");
  options.backend = IREE_HAL_RADIANCE_TRANSPORT_BACKEND_KMOD;
  EXPECT_REFUSED(Open(&options, &device), "INVALID_ARGUMENT", "not both");
  EXPECT_EQ(device, nullptr);
}

#if HAS_DIRECT
TEST_P(Api, ADriversOptionsChooseItsDefaultDevice) {
  iree_hal_radiance_driver_options_t options;
  iree_hal_radiance_driver_options_initialize(&options);
  options.default_device_options.uri = IREE_SV("radiance://direct?clusters=3");
  iree_hal_driver_t* driver = nullptr;
  IREE_ASSERT_OK(
      iree_hal_radiance_driver_create(IREE_SV("mine"), &options, host_, &driver));
  DeviceCreateContext context;
  IREE_ASSERT_OK(context.Initialize(host_));

  iree_hal_device_t* device = nullptr;
  IREE_ASSERT_OK(iree_hal_driver_create_default_device(driver, context.params(),
                                                       host_, &device));
  EXPECT_EQ(Query(device, "hal.device.id", "mine"), 1);
  EXPECT_EQ(Query(device, "hal.dispatch", "concurrency"), 3 * 2 * 8);
  iree_hal_device_release(device);

  IREE_ASSERT_OK(iree_hal_driver_create_device_by_uri(
      driver, IREE_SV("mine://direct?clusters=2&cores=1"), context.params(),
      host_, &device));
  EXPECT_EQ(Query(device, "hal.dispatch", "concurrency"), 2 * 1 * 8);
  iree_hal_device_release(device);
  iree_hal_driver_release(driver);
}

TEST_P(Api, TheWatchdogAbortsTheWorkAndTheDeviceIsNotLost) {
  iree_hal_radiance_device_options_t options;
  iree_hal_radiance_device_options_initialize(&options);
  options.uri = IREE_SV("radiance://direct?watchdog_ms=20");
  Device device = NoDevice();
  IREE_ASSERT_OK(Open(&options, &device));

  Buffer flag;
  IREE_ASSERT_OK(iree_hal_allocator_allocate_buffer(
      iree_hal_device_allocator(device.get()), {}, 4, flag.out()));
  SemaphoreList stopped(device.get(), {0}, {1}), next(device.get(), {0}, {1});
  IREE_ASSERT_OK(Launch(device.get(), "spin", none_, stopped, {}, {Whole(flag)}));
  EXPECT_REFUSED(Wait(stopped), "ABORTED", "still running after");
  IREE_ASSERT_OK(
      iree_hal_device_queue_barrier(device.get(), kFirstQueue, none_, next, 0));
  IREE_EXPECT_OK(Wait(next));
}
#endif

#if HAS_RPC
// An `npu sim` of the test's own.
class Server {
 public:
  Server() {
    int output[2];
    if (!mkdtemp(folder_.data()) || pipe(output) != 0) abort();
    socket_ = folder_ + "/a b&c.sock";
    process_ = fork();
    if (process_ < 0) abort();
    if (process_ == 0) {
      dup2(output[1], STDOUT_FILENO);
      execl(NPU_PROGRAM, "npu", "sim", "--socket", socket_.c_str(), nullptr);
      _exit(1);
    }
    close(output[1]);
    output_ = output[0];
    char first;
    EXPECT_EQ(read(output_, &first, 1), 1);
  }

  ~Server() {
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
    close(output_);
    std::filesystem::remove_all(folder_);
  }

  const char* socket() const { return socket_.c_str(); }

 private:
  std::string folder_ = std::filesystem::temp_directory_path() / "radianceXXXXXX";
  std::string socket_;
  pid_t process_;
  int output_;
};

TEST_P(Api, ALostServerFailsWhatWasRunningAndWhatComesAfter) {
  auto server = std::make_unique<Server>();
  iree_hal_radiance_device_options_t options;
  iree_hal_radiance_device_options_initialize(&options);
  options.backend = IREE_HAL_RADIANCE_TRANSPORT_BACKEND_RPC_COMPAT;
  options.rpc_socket_path = iree_make_cstring_view(server->socket());
  Device device = NoDevice();
  IREE_ASSERT_OK(Open(&options, &device));

  Buffer flag;
  IREE_ASSERT_OK(iree_hal_allocator_allocate_buffer(
      iree_hal_device_allocator(device.get()), {}, 4, flag.out()));
  SemaphoreList running(device.get(), {0}, {1});
  IREE_ASSERT_OK(Launch(device.get(), "spin", none_, running, {}, {Whole(flag)}));
  // A thread that polls keeps the service thread from watching the device.
  std::thread poller([&] {
    Status status;
    do {
      status = iree_hal_semaphore_wait(running.semaphores[0], 1, iree_immediate_timeout(), 0);
    } while (status.code() == StatusCode::kDeadlineExceeded);
    EXPECT_EQ(status.code(), StatusCode::kUnavailable);
  });
  server.reset();
  EXPECT_REFUSED(Wait(running), "UNAVAILABLE", "`npu sim` has ended");
  poller.join();
  EXPECT_REFUSED(
      iree_hal_device_queue_barrier(device.get(), kFirstQueue, none_, none_, 0),
      "UNAVAILABLE", "`npu sim` has ended");
  Buffer more;
  EXPECT_REFUSED(iree_hal_allocator_allocate_buffer(
                     iree_hal_device_allocator(device.get()), {}, 1 << 24, more.out()),
                 "UNAVAILABLE", "`npu sim` has ended");
}
#endif

CTS_REGISTER_EXECUTABLE_TEST_SUITE(Api);

}  // namespace iree::hal::cts
