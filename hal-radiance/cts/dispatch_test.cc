// Executables, and what is refused of them.

#include "fixture.h"

namespace iree::hal::cts {

class Executables : public DriverFixture {
 protected:
  std::vector<uint8_t> File() {
    return {Kernels().data, Kernels().data + Kernels().data_length};
  }

  iree_status_t TryLoad(const std::vector<uint8_t>& file,
                        const char* format = "radiance-muon-elf") {
    Ref<iree_hal_executable_t> executable;
    return Load(device_, format, {file.data(), file.size()}, &executable);
  }
};

TEST_P(Executables, OtherFormatsAndDamagedFilesAreRefused) {
  EXPECT_REFUSED(TryLoad(File(), "embedded-elf-x86_64"), "INCOMPATIBLE",
                 "`embedded-elf-x86_64` is for another device");
  EXPECT_REFUSED(TryLoad({}), "INVALID_ARGUMENT", "ELF");

  std::vector<uint8_t> file = File();
  file.resize(file.size() / 2);
  EXPECT_REFUSED(TryLoad(file), "INVALID_ARGUMENT", "truncated");

  file = File();
  file[18] = 62;  // The header's machine.
  EXPECT_REFUSED(TryLoad(file), "INVALID_ARGUMENT", "x86-64");
}

TEST_P(Executables, TheFormatAndSizeComeFromTheBytes) {
  Ref<iree_hal_executable_cache_t> cache;
  IREE_ASSERT_OK(
      iree_hal_executable_cache_create(device_, IREE_SV("test"), cache.out()));
  std::vector<uint8_t> file = File();
  file.resize(file.size() + 100);
  char format[32];
  size_t size = 0;
  auto infer = [&](size_t capacity) {
    return iree_hal_executable_cache_infer_format(
        cache, 0, {file.data(), file.size()}, capacity, format, &size);
  };
  IREE_ASSERT_OK(infer(sizeof format));
  EXPECT_STREQ(format, "radiance-muon-elf");
  EXPECT_EQ(size, Kernels().data_length);
  EXPECT_REFUSED(infer(17), "OUT_OF_RANGE", "18 bytes");
  file[0] = 0;
  EXPECT_REFUSED(infer(sizeof format), "INCOMPATIBLE", "ELF");
}

TEST_P(Executables, AKernelInCHasNamedParametersAndGlobals) {
  Ref<iree_hal_executable_t> executable;
  IREE_ASSERT_OK(Load(device_, executable_format(), Kernels(), &executable));
  iree_hal_executable_function_t scale;
  IREE_ASSERT_OK(iree_hal_executable_lookup_function_by_name(
      executable, IREE_SV("scale"), &scale));
  iree_hal_executable_function_parameter_t parameters[3];
  IREE_ASSERT_OK(
      iree_hal_executable_function_parameters(executable, scale, 3, parameters));
  EXPECT_TRUE(iree_string_view_equal(parameters[1].name, IREE_SV("factor")));
  EXPECT_EQ(parameters[1].type,
            IREE_HAL_EXECUTABLE_FUNCTION_PARAMETER_TYPE_CONSTANT);
  EXPECT_EQ(parameters[1].offset, 0);
  EXPECT_EQ(parameters[2].offset, 1);

  Buffer bias, data = NewBuffer({5});
  IREE_ASSERT_OK(iree_hal_executable_lookup_global_by_name(
      executable, IREE_SV("bias"), kFirstQueue, bias.out()));
  EXPECT_THAT(Words(bias), ElementsAre(7));
  const uint32_t new_bias = 100, factor = 2;
  const iree_hal_buffer_ref_t bindings[] = {Whole(data), Whole(data)};
  auto commands = Begin();
  IREE_ASSERT_OK(iree_hal_command_buffer_update_buffer(commands, &new_bias, 0,
                                                       Whole(bias), 0));
  IREE_ASSERT_OK(iree_hal_command_buffer_dispatch(
      commands, executable, scale, iree_hal_make_static_dispatch_config(1, 1, 1),
      iree_make_const_byte_span(&factor, 4), {2, bindings}, 0));
  executable.reset();
  IREE_ASSERT_OK(EndAndRun(commands));
  EXPECT_THAT(Words(data), ElementsAre(110));
}

TEST_P(Executables, ADispatchOfTheWrongShapeIsRefused) {
  Buffer buffer = NewBuffer({0});
  SemaphoreList done = NewPoint();
  EXPECT_REFUSED(Launch(device_, "scale", none_, done, {1}, {Whole(buffer)}),
                 "INVALID_ARGUMENT", "`scale` takes 2 bindings, not 1");
  EXPECT_REFUSED(Launch(device_, "store", none_, done, {1, 2}, {}),
                 "INVALID_ARGUMENT", "not 8 bytes");
  EXPECT_REFUSED(Launch(device_, "store", none_, done, {1}, {}, 1,
                        IREE_HAL_DISPATCH_FLAG_CUSTOM_DIRECT_ARGUMENTS),
                 "UNIMPLEMENTED", "0x4");
  EXPECT_REFUSED(Launch(device_, "stroe", none_, done, {1}, {}), "NOT_FOUND",
                 "stroe");
}

CTS_REGISTER_EXECUTABLE_TEST_SUITE(Executables);

}  // namespace iree::hal::cts
