/* One valid object of every kind. A test program's arguments are a file of kernels and a program. */

#include <npu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PATIENCE 60000000000

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) EXPECT((call) == NPU_OK)
#define FAILS(call, status, text) EXPECT((call) == NPU_ERROR_##status && strstr(npu_error_message(), text))

static void expect(bool holds, const char *condition, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: %s\nlast error: %s\n", line, condition, npu_error_message());
        exit(1);
    }
}

static char kernels[1 << 16], program[1 << 16];
static size_t kernels_size, program_size;

static npu_device_t *device;
static npu_buffer_t *buffer;
static npu_fence_t *fence;
static npu_watch_t *watch;
static npu_file_t *file;
static npu_executable_t *executable;
static npu_kernel_t *kernel;
static npu_queue_t *queue;
static npu_recorder_t *recorder;

static size_t read_file(const char *path, char (*bytes)[1 << 16]) {
    FILE *stream = fopen(path, "rb");
    EXPECT(stream);
    size_t size = fread(*bytes, 1, sizeof *bytes, stream);
    EXPECT(feof(stream) && fclose(stream) == 0);
    return size;
}

static void set_up(char **words) {
    kernels_size = read_file(words[1], &kernels);
    program_size = read_file(words[2], &program);
    OK(npu_device_open(NULL, &device));
    OK(npu_buffer_allocate(device, NPU_SAMPLE_BYTES, NULL, &buffer));
    OK(npu_fence_create(device, &fence));
    OK(npu_watch_all(device, &(npu_point_t){fence, 1}, 1, &watch));
    OK(npu_file_inspect(kernels, sizeof kernels, &file));
    OK(npu_executable_load(device, kernels, kernels_size, NULL, 0, &executable));
    OK(npu_executable_kernel(executable, "scale", &kernel));
    OK(npu_queue_create(device, 0, &queue));
    OK(npu_recorder_create(device, &recorder));
}

/* The device goes first, since any order must do. Whatever is left is a leak to the sanitizer. */
static void tear_down(void) {
#define END(kind) npu_##kind##_destroy(kind), kind = NULL
    END(device), END(buffer), END(fence), END(watch), END(file);
    END(executable), END(kernel), END(queue), END(recorder);
}
