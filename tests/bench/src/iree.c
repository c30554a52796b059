/* Times a module's function, or one dispatch of an executable, on the device of --device.
 * The process ends soon after, so nothing that lasts that long is freed. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "iree/base/tooling/flags.h"
#include "iree/hal/api.h"
#include "iree/io/file_contents.h"
#include "iree/tooling/context_util.h"
#include "iree/tooling/function_io.h"

#define ELEMENTS 16

IREE_FLAG(string, entry, "", "The function of --module to run.");
IREE_FLAG_LIST(string, argument, "One for each of the function's arguments, as for iree-run-module's --input.");
IREE_FLAG(int32_t, runs, 1, "How often to run it.");
IREE_FLAG(string, executable, "", "Dispatch this file's first function, which adds two vectors of 16 floats.");
IREE_FLAG(string, executable_format, "", "That file's format.");
IREE_FLAG(string, held, "", "Time --runs small fills that semaphores hold back, in this pattern.");

/* Prints each duration. */
static void time_function(iree_vm_context_t *context, iree_vm_module_t *module, iree_hal_device_t *device) {
    iree_allocator_t host = iree_allocator_system();
    iree_vm_function_t function;
    IREE_CHECK_OK(iree_vm_module_lookup_function_by_name(module, IREE_VM_FUNCTION_LINKAGE_EXPORT,
                                                         iree_make_cstring_view(FLAG_entry), &function));
    iree_vm_function_signature_t signature = iree_vm_function_signature(&function);
    iree_string_view_t takes, gives;
    IREE_CHECK_OK(iree_vm_function_call_get_cconv_fragments(&signature, &takes, &gives));
    iree_vm_list_t *inputs, *outputs;
    IREE_CHECK_OK(iree_tooling_parse_variants(takes, FLAG_argument_list(), device, iree_hal_device_allocator(device),
                                              host, &inputs));
    IREE_CHECK_OK(iree_vm_list_create(iree_vm_make_undefined_type_def(), 1, host, &outputs));

    for (int run = 0; run < FLAG_runs; run++) {
        iree_time_t start = iree_time_now();
        IREE_CHECK_OK(iree_vm_invoke(context, function, IREE_VM_INVOCATION_FLAG_NONE, NULL, inputs, outputs, host));
        printf("%s%.9f", run ? ", " : "", (iree_time_now() - start) * 1e-9);
        iree_vm_list_clear(outputs);
    }
}

static iree_hal_executable_t *load_executable(iree_hal_device_t *device) {
    iree_io_file_contents_t *file;
    IREE_CHECK_OK(iree_io_file_contents_read(iree_make_cstring_view(FLAG_executable), iree_allocator_system(), &file));
    iree_hal_executable_cache_t *cache;
    IREE_CHECK_OK(iree_hal_executable_cache_create(device, IREE_SV("bench"), &cache));
    iree_hal_executable_params_t wanted;
    iree_hal_executable_params_initialize(&wanted);
    wanted.executable_format = iree_make_cstring_view(FLAG_executable_format);
    wanted.executable_data = file->const_buffer;
    iree_hal_executable_t *executable;
    IREE_CHECK_OK(iree_hal_executable_cache_prepare_executable(cache, &wanted, &executable));
    return executable;
}

static iree_hal_buffer_ref_t vector_of(iree_hal_device_t *device, float value) {
    iree_hal_buffer_params_t kind = {
        .usage = IREE_HAL_BUFFER_USAGE_DEFAULT | IREE_HAL_BUFFER_USAGE_MAPPING,
        .type = IREE_HAL_MEMORY_TYPE_DEVICE_LOCAL | IREE_HAL_MEMORY_TYPE_HOST_VISIBLE,
    };
    iree_hal_buffer_t *buffer;
    IREE_CHECK_OK(iree_hal_allocator_allocate_buffer(iree_hal_device_allocator(device), kind, ELEMENTS * sizeof value, &buffer));
    IREE_CHECK_OK(iree_hal_buffer_map_fill(buffer, 0, IREE_HAL_WHOLE_BUFFER, &value, sizeof value));
    return iree_hal_make_buffer_ref(buffer, 0, ELEMENTS * sizeof value);
}

/* Prints each duration. */
static void time_dispatch(iree_hal_device_t *device) {
    iree_hal_executable_t *executable = load_executable(device);
    iree_hal_buffer_ref_t bindings[] = {vector_of(device, 1), vector_of(device, 2), vector_of(device, 0)};
    iree_hal_semaphore_t *done;
    IREE_CHECK_OK(iree_hal_semaphore_create(device, IREE_HAL_QUEUE_AFFINITY_ANY, 0, IREE_HAL_SEMAPHORE_FLAG_DEFAULT, &done));
    iree_time_t *times = calloc(FLAG_runs + 1, sizeof *times);
    if (!times)
        abort();

    times[0] = iree_time_now();
    for (uint64_t run = 1; run <= (uint64_t)FLAG_runs; run++) {
        IREE_CHECK_OK(iree_hal_device_queue_dispatch(
            device, IREE_HAL_QUEUE_AFFINITY_ANY, iree_hal_semaphore_list_empty(),
            (iree_hal_semaphore_list_t){1, &done, &run}, executable, iree_hal_executable_function_from_index(0),
            iree_hal_make_static_dispatch_config(1, 1, 1), iree_const_byte_span_empty(),
            (iree_hal_buffer_ref_list_t){IREE_ARRAYSIZE(bindings), bindings}, 0));
        IREE_CHECK_OK(iree_hal_semaphore_wait(done, run, iree_infinite_timeout(), 0));
        times[run] = iree_time_now();
    }
    float last;
    IREE_CHECK_OK(iree_hal_buffer_map_read(bindings[2].buffer, (ELEMENTS - 1) * sizeof last, &last, sizeof last));
    if (last != 3)
        iree_status_abort(iree_make_status(IREE_STATUS_DATA_LOSS, "the sum is wrong"));
    for (int run = 0; run < FLAG_runs; run++)
        printf("%s%.9f", run ? ", " : "", (times[run + 1] - times[run]) * 1e-9);
}

struct point {
    iree_hal_semaphore_t *semaphore;
    uint64_t value;
};

/* With no semaphore, it waits for nothing. */
static void submit_fill(iree_hal_device_t *device, iree_hal_buffer_t *target, struct point wait, struct point signal) {
    IREE_CHECK_OK(iree_hal_device_queue_fill(
        device, 1, (iree_hal_semaphore_list_t){wait.semaphore != NULL, &wait.semaphore, &wait.value},
        (iree_hal_semaphore_list_t){1, &signal.semaphore, &signal.value}, target, 0, 1, "x", 1, 0));
}

static void wait_for(struct point point) {
    IREE_CHECK_OK(iree_hal_semaphore_wait(point.semaphore, point.value, iree_infinite_timeout(), 0));
}

/* Prints the time from the first submission until the last is done. docs/performance.md has the patterns. */
static void time_held(iree_hal_device_t *device) {
    bool is_stepwise = !strcmp(FLAG_held, "stepwise"), is_backward = !strcmp(FLAG_held, "backward");
    iree_hal_buffer_t *target = vector_of(device, 0).buffer;
    iree_hal_semaphore_t *chain, *other;
    IREE_CHECK_OK(iree_hal_semaphore_create(device, IREE_HAL_QUEUE_AFFINITY_ANY, !strcmp(FLAG_held, "free"), 0, &chain));
    IREE_CHECK_OK(iree_hal_semaphore_create(device, IREE_HAL_QUEUE_AFFINITY_ANY, 0, 0, &other));
    uint64_t count = FLAG_runs;

    iree_time_t start = iree_time_now();
    for (uint64_t done = 0; done < count; done++) {
        uint64_t step = is_backward ? count - done : done + 1;
        submit_fill(device, target, (struct point){is_stepwise ? other : chain, step}, (struct point){chain, step + 1});
    }
    for (uint64_t step = 1; step <= 1000 && !strcmp(FLAG_held, "beside"); step++) {
        submit_fill(device, target, (struct point){0}, (struct point){other, step});
        wait_for((struct point){other, step});
    }
    for (uint64_t step = 1; step <= count && is_stepwise; step++) {
        IREE_CHECK_OK(iree_hal_semaphore_signal(other, step, NULL));
        wait_for((struct point){chain, step + 1});
    }
    if (!is_stepwise && strcmp(FLAG_held, "free")) {
        IREE_CHECK_OK(iree_hal_semaphore_signal(chain, 1, NULL));
    }
    wait_for((struct point){chain, count + 1});
    printf("%.9f", (iree_time_now() - start) * 1e-9);
}

/* Unlike getrusage's figure, this one does not start from the parent's. */
static long peak_kib(void) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    long peak;
    while (status && fgets(line, sizeof line, status))
        if (sscanf(line, "VmHWM: %ld", &peak) == 1)
            return peak;
    iree_status_abort(iree_make_status(IREE_STATUS_UNAVAILABLE, "/proc/self/status has no VmHWM"));
}

void time_iree(int count, char **arguments) {
    iree_flags_parse_checked(IREE_FLAGS_PARSE_MODE_DEFAULT, &count, &arguments);
    iree_allocator_t host = iree_allocator_system();
    iree_vm_instance_t *instance;
    IREE_CHECK_OK(iree_tooling_create_instance(host, &instance));
    iree_tooling_module_list_t modules;
    iree_tooling_module_list_initialize(&modules);
    IREE_CHECK_OK(iree_tooling_load_modules_from_flags(instance, host, &modules));
    iree_vm_context_t *context;
    iree_hal_device_list_t *devices;
    iree_hal_allocator_t *allocator;
    iree_hal_replay_recorder_t *recorder;
    IREE_CHECK_OK(iree_tooling_create_context_from_flags(instance, modules.count, modules.values, iree_string_view_empty(),
                                                         host, &context, &devices, &allocator, &recorder));

    printf("{\"seconds\": [");
    if (*FLAG_held)
        time_held(iree_hal_device_list_at(devices, 0));
    else if (*FLAG_executable)
        time_dispatch(iree_hal_device_list_at(devices, 0));
    else
        time_function(context, iree_tooling_module_list_back(&modules), iree_hal_device_list_at(devices, 0));
    printf("], \"peak_bytes\": %ld}\n", peak_kib() * 1024);
    fflush(stdout);
}
