/* Adds two vectors on the device that NPU_DEVICE names. This is also valid C++.
 *
 *   npu cc libnpu/examples/vector_add.c -o vector_add.elf
 *   cc libnpu/c/examples/vector_add.c $(pkg-config --cflags --libs npu) -o vector_add
 *   ./vector_add vector_add.elf
 */

#include <npu.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1000, LANES = 16 };

static void check(npu_status_t status) {
    if (status != NPU_OK) {
        fprintf(stderr, "vector_add: %s (%s)\n", npu_error_message(), npu_status_name(status));
        exit(1);
    }
}

static npu_kernel_t *load_kernel(const npu_device_t *device, const char *path) {
    static char bytes[1 << 20];
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        exit(1);
    }
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);

    npu_executable_t *executable;
    npu_kernel_t *kernel;
    check(npu_executable_load(device, bytes, size, NULL, 0, &executable));
    check(npu_executable_kernel(executable, "vector_add", &kernel));
    /* The kernel keeps it loaded. */
    npu_executable_destroy(executable);
    return kernel;
}

static npu_buffer_t *multiples_of(const npu_device_t *device, float step) {
    float values[COUNT];
    for (int index = 0; index < COUNT; index++)
        values[index] = step * (float)index;
    npu_buffer_t *buffer;
    check(npu_buffer_allocate(device, sizeof values, NULL, &buffer));
    check(npu_buffer_write(buffer, 0, values, sizeof values));
    return buffer;
}

int main(int count, char **words) {
    if (count != 2) {
        fputs("usage: vector_add KERNELS.elf\n", stderr);
        return 2;
    }
    npu_device_t *device;
    npu_queue_t *queue;
    npu_fence_t *done;
    check(npu_device_open(NULL, &device));
    check(npu_queue_create(device, 0, &queue));
    check(npu_fence_create(device, &done));
    npu_kernel_t *kernel = load_kernel(device, words[1]);
    npu_buffer_t *a = multiples_of(device, 1), *b = multiples_of(device, 2), *sum = multiples_of(device, 0);

    npu_operand_t arguments[] = {npu_operand_buffer(a), npu_operand_buffer(b), npu_operand_buffer(sum),
                                 npu_operand_u32(COUNT)};
    npu_command_t dispatch;
    NPU_INIT(dispatch);
    dispatch.kind = NPU_DO_DISPATCH;
    dispatch.kernel = kernel;
    dispatch.grid[0] = (COUNT + LANES - 1) / LANES;
    dispatch.grid[1] = dispatch.grid[2] = 1;
    dispatch.arguments = arguments;
    dispatch.argument_count = sizeof arguments / sizeof *arguments;
    npu_point_t signal = {done, 1};
    check(npu_queue_submit(queue, NULL, 0, &dispatch, 1, &signal, 1, NPU_FOREVER));
    check(npu_fence_wait(done, 1, NPU_FOREVER));

    float results[COUNT];
    check(npu_buffer_read(sum, 0, results, sizeof results));
    int right = 0;
    for (int index = 0; index < COUNT; index++)
        right += results[index] == 3.0f * (float)index;
    printf("%d of %d sums are right\n", right, COUNT);

    npu_buffer_destroy(a);
    npu_buffer_destroy(b);
    npu_buffer_destroy(sum);
    npu_kernel_destroy(kernel);
    npu_fence_destroy(done);
    npu_queue_destroy(queue);
    npu_device_destroy(device);
    return right != COUNT;
}
