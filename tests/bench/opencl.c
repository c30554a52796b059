/* Times a dispatch that adds two vectors of 16 floats on PoCL, and prints the figures as JSON. */

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define ELEMENTS 16
#define WARM_UP 1000
#define ROUND_TRIPS 10000
#define BURSTS 9
#define BURST 20000

static const char *SOURCE = "kernel void add(global const float *a, global const float *b, global float *sum) {"
                            "    size_t i = get_global_id(0);"
                            "    sum[i] = a[i] + b[i];"
                            "}";

static void check(cl_int status, const char *action) {
    if (status == CL_SUCCESS)
        return;
    fprintf(stderr, "OpenCL cannot %s: error %d\n", action, status);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static cl_device_id find_pocl(void) {
    cl_platform_id platforms[16];
    cl_uint count;
    check(clGetPlatformIDs(16, platforms, &count), "list its platforms");
    cl_device_id device = NULL;
    for (cl_uint index = 0; index < count && index < 16 && !device; index++) {
        char name[256];
        check(clGetPlatformInfo(platforms[index], CL_PLATFORM_NAME, sizeof name, name, NULL), "name a platform");
        if (strcmp(name, "Portable Computing Language") == 0)
            check(clGetDeviceIDs(platforms[index], CL_DEVICE_TYPE_CPU, 1, &device, NULL), "find a processor");
    }
    check(device ? CL_SUCCESS : CL_DEVICE_NOT_FOUND, "find PoCL");
    return device;
}

/* Seconds for each of `count` dispatches that are followed by one wait. */
static double run(cl_command_queue queue, cl_kernel kernel, int count) {
    size_t size = ELEMENTS;
    double start = now();
    for (int done = 0; done < count; done++)
        check(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, &size, 0, NULL, NULL), "enqueue");
    check(clFinish(queue), "finish");
    return (now() - start) / count;
}

int main(void) {
    cl_int status;
    cl_device_id device = find_pocl();
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    check(status, "create a context");
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
    check(status, "create a queue");
    cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, &status);
    check(status ? status : clBuildProgram(program, 1, &device, "", NULL, NULL), "build the kernel");
    cl_kernel kernel = clCreateKernel(program, "add", &status);
    check(status, "find the kernel");

    float values[ELEMENTS];
    cl_mem buffer;
    for (cl_uint argument = 0; argument < 3; argument++) {
        for (int index = 0; index < ELEMENTS; index++)
            values[index] = (float)argument + 2;
        buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, &status);
        check(status ? status : clSetKernelArg(kernel, argument, sizeof buffer, &buffer), "set an argument");
    }
    run(queue, kernel, WARM_UP);
    check(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL), "read the sum");
    check(values[ELEMENTS - 1] == 5 ? CL_SUCCESS : CL_INVALID_VALUE, "add");

    static double trips[ROUND_TRIPS];
    for (int trip = 0; trip < ROUND_TRIPS; trip++)
        trips[trip] = run(queue, kernel, 1);
    printf("{\"round_trips\": [");
    for (int trip = 0; trip < ROUND_TRIPS; trip++)
        printf("%s%.9f", trip ? ", " : "", trips[trip]);
    printf("], \"pipelined\": [");
    for (int burst = 0; burst < BURSTS; burst++)
        printf("%s%.12f", burst ? ", " : "", run(queue, kernel, BURST));
    printf("]}\n");
}
