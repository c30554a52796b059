// Imports, allocation and ranges.

#include <atomic>
#include <utility>

#include "fixture.h"
#include "iree/hal/memory/tlsf_pool.h"

namespace iree::hal::cts {

// Whole pages on every host.
alignas(65536) static uint32_t pages[65536 / 4];

class Memory : public DriverFixture {
 protected:
  static iree_hal_buffer_params_t Constants() {
    iree_hal_buffer_params_t params = {};
    params.usage = IREE_HAL_BUFFER_USAGE_DEFAULT | IREE_HAL_BUFFER_USAGE_SHARING_IMMUTABLE;
    return params;
  }

  iree_status_t Import(void* start, size_t size, iree_hal_memory_access_t access,
                       Buffer* out, iree_hal_buffer_params_t params = Constants()) {
    auto count = [](void* releases, iree_hal_buffer_t*) {
      ++*static_cast<std::atomic<int>*>(releases);
    };
    return Import(device_allocator_, start, size, access, {count, &releases_}, out, params);
  }

  static iree_status_t Import(iree_hal_allocator_t* allocator, void* start,
                              size_t size, iree_hal_memory_access_t access,
                              iree_hal_buffer_release_callback_t on_release,
                              Buffer* out,
                              iree_hal_buffer_params_t params = Constants()) {
    params.access = access;
    iree_hal_external_buffer_t external = {};
    external.type = IREE_HAL_EXTERNAL_BUFFER_TYPE_HOST_ALLOCATION;
    external.size = size;
    external.handle.host_allocation.ptr = start;
    return iree_hal_allocator_import_buffer(allocator, params, &external,
                                            on_release, out->out());
  }

  iree_hal_external_buffer_t Export(iree_hal_buffer_t* buffer,
                                    iree_hal_external_buffer_type_t type) {
    iree_hal_external_buffer_t external;
    IREE_CHECK_OK(iree_hal_allocator_export_buffer(device_allocator_, buffer,
                                                   type, 0, &external));
    return external;
  }

  void* HostAddress(iree_hal_buffer_t* buffer) {
    return Export(buffer, IREE_HAL_EXTERNAL_BUFFER_TYPE_HOST_ALLOCATION)
        .handle.host_allocation.ptr;
  }

  static bool IsCoherent(iree_hal_buffer_t* buffer) {
    return iree_hal_buffer_memory_type(buffer) & IREE_HAL_MEMORY_TYPE_HOST_COHERENT;
  }

  bool IsDeviceCoherent() {
    iree_hal_allocator_memory_heap_t heap;
    iree_host_size_t count;
    IREE_CHECK_OK(iree_hal_allocator_query_memory_heaps(device_allocator_, 1, &heap, &count));
    return heap.type & IREE_HAL_MEMORY_TYPE_HOST_COHERENT;
  }

  // The first word, as the device sees it.
  uint32_t CopyOnDevice(iree_hal_buffer_t* source) {
    Buffer target = NewBuffer({0});
    SemaphoreList done = NewPoint();
    IREE_CHECK_OK(iree_hal_device_queue_copy(device_, kFirstQueue, none_, done,
                                             source, 0, target, 0, 4, 0));
    IREE_CHECK_OK(Wait(done));
    return Words(target)[0];
  }

  static bool CanPin() {
    const char* uri = getenv("NPU_DEVICE");
    return !uri || !strstr(uri, "://rpc");
  }

  std::atomic<int> releases_ = 0;
};

TEST_P(Memory, AWritableImportIsNeverACopy) {
  Buffer buffer;
  iree_status_t status =
      Import(pages, sizeof pages, IREE_HAL_MEMORY_ACCESS_ALL, &buffer);
  if (!CanPin()) {
    EXPECT_REFUSED(status, "UNAVAILABLE", "cannot pin");
    EXPECT_EQ(releases_, 0);
    return;
  }
  IREE_ASSERT_OK(status);
  EXPECT_EQ(HostAddress(buffer), pages);

  SemaphoreList start = NewPoint(), done = NewPoint();
  IREE_ASSERT_OK(Fill(kFirstQueue, start, done, buffer, 0xfeed));
  buffer.reset();
  EXPECT_EQ(releases_, 0);
  IREE_ASSERT_OK(Signal(start));
  IREE_ASSERT_OK(Wait(done));
  EXPECT_EQ(releases_, 1);
  EXPECT_THAT(pages, Each(0xfeed));
}

TEST_P(Memory, AnImportThatItsOwnerMayChangeIsNeverACopy) {
  for (size_t first : {16, 17}) {
    Buffer input;
    iree_hal_buffer_params_t params = {};
    params.usage = IREE_HAL_BUFFER_USAGE_DEFAULT;
    iree_status_t status = Import(&pages[first], 4, IREE_HAL_MEMORY_ACCESS_READ, &input, params);
    if (!CanPin() || first == 17 || !IsDeviceCoherent()) {
      EXPECT_REFUSED(status, "UNAVAILABLE", "SHARING_IMMUTABLE");
      continue;
    }
    IREE_ASSERT_OK(status);
    pages[first] = 1234;
    EXPECT_EQ(CopyOnDevice(input), 1234u);
  }
}

TEST_P(Memory, AWritableImportIsWholePages) {
  Buffer buffer;
  EXPECT_REFUSED(Import(&pages[16], 64, IREE_HAL_MEMORY_ACCESS_ALL, &buffer),
                 "UNAVAILABLE", CanPin() ? "whole pages" : "cannot pin");
}

TEST_P(Memory, WhatClaimsToBeCoherentNeedsNoFlush) {
  iree_hal_buffer_params_t params = {};
  params.type = IREE_HAL_MEMORY_TYPE_HOST_LOCAL | IREE_HAL_MEMORY_TYPE_DEVICE_VISIBLE;
  params.usage = IREE_HAL_BUFFER_USAGE_TRANSFER;
  Buffer scoped, persistent, imported;
  IREE_ASSERT_OK(iree_hal_allocator_allocate_buffer(device_allocator_, params, 4, scoped.out()));
  iree_status_ignore(Import(pages, sizeof pages, IREE_HAL_MEMORY_ACCESS_ALL, &imported, params));
  params.usage |= IREE_HAL_BUFFER_USAGE_MAPPING_PERSISTENT;
  IREE_ASSERT_OK(
      iree_hal_allocator_allocate_buffer(device_allocator_, params, 4, persistent.out()));
  EXPECT_TRUE(IsCoherent(persistent));
  EXPECT_TRUE(!imported.get() || IsCoherent(imported));
  for (iree_hal_buffer_t* buffer : {scoped.get(), persistent.get(), imported.get()}) {
    if (!buffer || !IsCoherent(buffer)) continue;
    *static_cast<uint32_t*>(HostAddress(buffer)) = 77;
    EXPECT_EQ(CopyOnDevice(buffer), 77u);
  }
}

TEST_P(Memory, AKernelReadsConstantsWhereTheyAreIfTheyAreAligned) {
  for (size_t first : {16, 17}) {
    pages[first] = 10, pages[first + 1] = 20;
    Buffer input, output = NewBuffer({0, 0});
    IREE_ASSERT_OK(Import(&pages[first], 8, IREE_HAL_MEMORY_ACCESS_READ, &input));
    EXPECT_EQ(HostAddress(input) == &pages[first], CanPin() && first == 16);
    SemaphoreList done = NewPoint();
    IREE_ASSERT_OK(Launch(device_, "scale", none_, done, {3},
                          {Whole(input), Whole(output)}, 2));
    IREE_ASSERT_OK(Wait(done));
    EXPECT_THAT(Words(output), ElementsAre(37, 67));
  }
  EXPECT_EQ(releases_, 2);
}

TEST_P(Memory, ACommandBufferKeepsAnImportUntilItIsReleased) {
  pages[0] = 42;
  Buffer input, output = NewBuffer({0});
  IREE_ASSERT_OK(Import(pages, 4, IREE_HAL_MEMORY_ACCESS_READ, &input));
  auto commands = Begin();
  IREE_ASSERT_OK(iree_hal_command_buffer_copy_buffer(commands, Whole(input),
                                                     Whole(output), 0));
  input.reset();
  IREE_ASSERT_OK(EndAndRun(commands));
  EXPECT_THAT(Words(output), ElementsAre(42));
  EXPECT_EQ(releases_, 0);
  commands.reset();
  EXPECT_EQ(releases_, 1);
}

TEST_P(Memory, AnImportMayHoldTheLastReferenceToItsDevice) {
  // This thread nearly always retires the copy, but the service thread can.
  for (int round = 0; round < 5; ++round) {
    Device other = NoDevice();
    IREE_ASSERT_OK(Open(nullptr, &other));
    iree_hal_device_t* device = other.release();
    iree_hal_allocator_t* allocator = iree_hal_device_allocator(device);
    auto release = [](void* device, iree_hal_buffer_t*) {
      iree_hal_device_release(static_cast<iree_hal_device_t*>(device));
    };
    Buffer input, flag;
    IREE_ASSERT_OK(Import(allocator, pages, 4, IREE_HAL_MEMORY_ACCESS_READ,
                          {release, device}, &input));
    IREE_ASSERT_OK(iree_hal_allocator_allocate_buffer(allocator, {}, 8, flag.out()));
    SemaphoreList start = NewPoint(), last(device, {0}, {1});
    const uint32_t one = 1;
    IREE_ASSERT_OK(Launch(device, "spin", none_, none_, {}, {Whole(flag)}));
    IREE_ASSERT_OK(iree_hal_device_queue_copy(device, kFirstQueue, none_, none_,
                                              input, 0, flag, 4, 4, 0));
    IREE_ASSERT_OK(iree_hal_device_queue_barrier(device, kFirstQueue, none_, last, 0));
    IREE_ASSERT_OK(iree_hal_device_queue_fill(device, kSecondQueue, start, none_,
                                              flag, 0, 4, &one, 4, 0));
    input.reset();
    IREE_ASSERT_OK(Signal(start));
    for (uint64_t value = 0; value == 0;) {
      IREE_ASSERT_OK(iree_hal_semaphore_query(last.semaphores[0], &value));
    }
  }
}

// Only where caches need syncs can it fail.
TEST_P(Memory, AScopedMappingIsFlushedWhateverAccessLetItWrite) {
  for (uint32_t access : {IREE_HAL_MEMORY_ACCESS_WRITE, IREE_HAL_MEMORY_ACCESS_ANY}) {
    Buffer source = NewBuffer({0}), target = NewBuffer({0});
    iree_hal_buffer_mapping_t mapping;
    IREE_ASSERT_OK(iree_hal_buffer_map_range(source, IREE_HAL_MAPPING_MODE_SCOPED,
                                             access, 0, 4, &mapping));
    memcpy(mapping.contents.data, &access, 4);
    IREE_ASSERT_OK(iree_hal_buffer_unmap_range(&mapping));
    SemaphoreList done = NewPoint();
    IREE_ASSERT_OK(iree_hal_device_queue_copy(device_, kFirstQueue, none_, done,
                                              source, 0, target, 0, 4, 0));
    IREE_ASSERT_OK(Wait(done));
    EXPECT_THAT(Words(target), ElementsAre(access));
  }
}

// The device's slabs, as if its memory had room for only one.
struct OneSlab : iree_hal_slab_provider_t {
  explicit OneSlab(iree_hal_slab_provider_t* device) : slabs(device), calls(*device->vtable) {
    calls.acquire_slab = [](iree_hal_slab_provider_t* provider,
                            iree_device_size_t length, iree_hal_slab_t* slab) {
      auto* slabs = std::exchange(static_cast<OneSlab*>(provider)->slabs, nullptr);
      return slabs ? iree_hal_slab_provider_acquire_slab(slabs, length, slab)
                   : iree_status_from_code(IREE_STATUS_RESOURCE_EXHAUSTED);
    };
    iree_hal_slab_provider_initialize(&calls, this);
  }

  iree_hal_slab_provider_t* slabs;
  iree_hal_slab_provider_vtable_t calls;
};

TEST_P(Memory, APoolThatCannotGrowWaitsForADeallocaInTheRing) {
  constexpr size_t kSize = 1 << 16;
  iree_hal_queue_pool_backend_t backend = {};
  IREE_ASSERT_OK(iree_hal_device_query_queue_pool_backend(device_, kFirstQueue, &backend));
  OneSlab slab(backend.slab_provider);
  iree_hal_tlsf_pool_options_t options = {};
  options.tlsf_options.range_length = kSize;
  options.tlsf_options.alignment = IREE_HAL_MEMORY_TLSF_MIN_ALIGNMENT;
  options.tlsf_options.frontier_capacity = 2;
  Ref<iree_hal_pool_t> pool;
  IREE_ASSERT_OK(iree_hal_tlsf_pool_create(options, &slab, backend.notification,
                                           backend.epoch_query, host_, pool.out()));

  SemaphoreList busy = NewPoint(), freed = NewPoint(), ready = NewPoint();
  Buffer first, second;
  IREE_ASSERT_OK(iree_hal_device_queue_alloca(device_, kFirstQueue, none_, none_,
                                              pool, {}, kSize, 0, first.out()));
  Block(busy);
  IREE_EXPECT_OK(iree_hal_device_queue_dealloca(device_, kFirstQueue, busy, freed, first, 0));
  iree_status_t status = iree_hal_device_queue_alloca(
      device_, kFirstQueue, freed, ready, pool, {}, kSize, 0, second.out());
  Unblock();
  IREE_EXPECT_OK(Wait(freed));
  IREE_ASSERT_OK(status);
  IREE_EXPECT_OK(Wait(ready));
}

TEST_P(Memory, AllocationsAreAlignedAndCounted) {
  iree_hal_allocator_statistics_t before, after;
  iree_hal_allocator_query_statistics(device_allocator_, &before);
  iree_hal_buffer_params_t params = {};
  params.min_alignment = 1 << 16;
  Buffer buffer;
  IREE_ASSERT_OK(iree_hal_allocator_allocate_buffer(device_allocator_, params,
                                                    100, buffer.out()));
  EXPECT_EQ(Export(buffer, IREE_HAL_EXTERNAL_BUFFER_TYPE_DEVICE_ALLOCATION)
                    .handle.device_allocation.ptr %
                params.min_alignment,
            0u);
  buffer.reset();
  iree_hal_allocator_query_statistics(device_allocator_, &after);
  EXPECT_EQ(after.device_bytes_allocated - before.device_bytes_allocated, 100u);
  EXPECT_GE(after.device_bytes_freed - before.device_bytes_freed, 100u);
  EXPECT_REFUSED(iree_hal_allocator_allocate_buffer(device_allocator_, {},
                                                    1ull << 32, buffer.out()),
                 "RESOURCE_EXHAUSTED", "4294967296");
}

TEST_P(Memory, PartsOfAQueueOrderedBufferAreRecordedAtTheirOffsets) {
  SemaphoreList start = NewPoint(), ready = NewPoint();
  Buffer whole, part;
  IREE_ASSERT_OK(iree_hal_device_queue_alloca(device_, kSecondQueue, start, ready,
                                              nullptr, {}, 16, 0, whole.out()));
  IREE_ASSERT_OK(iree_hal_buffer_subspan(whole, 4, 12, host_, part.out()));
  auto commands = Begin();
  const uint32_t one = 1, two = 2;
  IREE_ASSERT_OK(
      iree_hal_command_buffer_fill_buffer(commands, Whole(whole), &one, 4, 0));
  IREE_ASSERT_OK(iree_hal_command_buffer_fill_buffer(
      commands, iree_hal_make_buffer_ref(part, 4, 4), &two, 4, 0));
  IREE_ASSERT_OK(Signal(start));
  IREE_ASSERT_OK(Wait(ready));
  IREE_ASSERT_OK(EndAndRun(commands));
  EXPECT_THAT(Words(whole), ElementsAre(1, 1, 2, 1));
}

TEST_P(Memory, ForeignBuffersAndBadRangesAreRefused) {
  SemaphoreList done = NewPoint();
  iree_hal_allocator_t* heap = nullptr;
  IREE_ASSERT_OK(
      iree_hal_allocator_create_heap(IREE_SV("heap"), host_, host_, &heap));
  Device other = NoDevice();
  IREE_ASSERT_OK(Open(nullptr, &other));
  for (auto* allocator : {heap, iree_hal_device_allocator(other.get())}) {
    Buffer foreign;
    IREE_ASSERT_OK(
        iree_hal_allocator_allocate_buffer(allocator, {}, 8, foreign.out()));
    EXPECT_REFUSED(Fill(kFirstQueue, none_, done, foreign, 1),
                   "INVALID_ARGUMENT", "another");
  }
  iree_hal_allocator_release(heap);

  Buffer buffer = NewBuffer({0, 0});
  EXPECT_REFUSED(iree_hal_device_queue_update(device_, kFirstQueue, none_, done,
                                              pages, 0, buffer, 4, 8, 0),
                 "OUT_OF_RANGE", "8 bytes at offset 4");

  iree_io_file_handle_t* handle = nullptr;
  IREE_ASSERT_OK(iree_io_file_handle_wrap_host_allocation(
      IREE_IO_FILE_ACCESS_READ, iree_make_byte_span(pages, 10), {}, host_,
      &handle));
  Ref<iree_hal_file_t> file;
  IREE_EXPECT_OK(iree_hal_file_import(device_, kFirstQueue,
                                      IREE_HAL_MEMORY_ACCESS_READ, handle, 0,
                                      file.out()));
  iree_io_file_handle_release(handle);
  EXPECT_REFUSED(iree_hal_device_queue_read(device_, kFirstQueue, none_, done,
                                            file, 3, buffer, 0, 8, 0),
                 "OUT_OF_RANGE", "a file of 10");
  EXPECT_REFUSED(iree_hal_device_queue_write(device_, kFirstQueue, none_, done,
                                             buffer, 0, file, 0, 8, 0),
                 "PERMISSION_DENIED", "WRITE");
}

CTS_REGISTER_EXECUTABLE_TEST_SUITE(Memory);

}  // namespace iree::hal::cts
