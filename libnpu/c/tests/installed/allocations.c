/* Counts the allocations of the submitting thread, through glibc's own entry points. */

#include "fixture.h"

static _Thread_local int allocations;

void *__libc_malloc(size_t size), *__libc_realloc(void *memory, size_t size);

void *malloc(size_t size) {
    allocations++;
    return __libc_malloc(size);
}

void *realloc(void *memory, size_t size) {
    allocations++;
    return __libc_realloc(memory, size);
}

static int allocations_for(size_t count) {
    npu_operand_t arguments[] = {npu_operand_buffer(buffer), npu_operand_f32(1)};
    npu_command_t commands[17];
    npu_point_t points[17];
    for (size_t index = 0; index < count; index++) {
        commands[index] = (npu_command_t){sizeof *commands, NPU_DO_DISPATCH, {1, 1, 1}, .kernel = kernel,
                                          .arguments = arguments, .argument_count = 2};
        points[index] = (npu_point_t){fence, 0};
    }
    OK(npu_queue_wait_idle(queue, PATIENCE));
    allocations = 0;
    OK(npu_queue_submit(queue, points, count, commands, count, points, count, 0));
    return allocations;
}

int main(int count, char **words) {
    EXPECT(count == 3);
    set_up(words);
    /* This shows that they are counted, and lets the queue make room for a submission of that size. */
    EXPECT(allocations_for(17) > 0);
    EXPECT(allocations_for(16) == 0);
    tear_down();
    puts("passed");
}
