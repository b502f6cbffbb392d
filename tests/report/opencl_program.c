/* Runs the scenario that its argument names, and asks for no profiling itself. */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static cl_device_id device;
static cl_context context;
static cl_program program;

static void check(cl_int error) {
    if (error) exit(99);
}

static void *add(void *launches) {
    float values[64] = {0};
    const size_t global[] = {16, 4}, local[] = {4, 4};
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof values, NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "add_one", NULL);
    check(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    check(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL));
    for (long each = 0; each < (long)launches; each++) {
        cl_event event;
        check(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, global, local, 0, NULL, &event));
        check(clWaitForEvents(1, &event));
        check(clReleaseEvent(event));
    }
    check(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL));
    printf("sum %g\n", values[63]);
    return NULL;
}

static void copy(cl_command_queue queue) {
    char bytes[256];
    const size_t zero[] = {0, 0, 0}, region[] = {4, 2, 1};
    const cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_mem one = clCreateBuffer(context, 0, 256, NULL, NULL), two = clCreateBuffer(context, 0, 256, NULL, NULL);
    cl_mem image = clCreateImage(
        context, 0, &format, &(cl_image_desc){.image_type = CL_MEM_OBJECT_IMAGE2D, 4, 2}, NULL, NULL);
    check(clEnqueueWriteBufferRect(queue, one, CL_TRUE, zero, zero, region, 0, 0, 0, 0, bytes, 0, NULL, NULL));
    check(clEnqueueCopyBuffer(queue, one, two, 0, 0, 100, 0, NULL, NULL));
    check(clEnqueueCopyBufferToImage(queue, two, image, 0, zero, region, 0, NULL, NULL));
    check(clEnqueueReadImage(queue, image, CL_TRUE, zero, region, 0, 0, bytes, 0, NULL, NULL));
    void *mapped = clEnqueueMapBuffer(queue, one, CL_TRUE, CL_MAP_READ, 0, 64, 0, NULL, NULL, NULL);
    check(clEnqueueUnmapMemObject(queue, one, mapped, 0, NULL, NULL));
    if (clEnqueueCopyBuffer(queue, one, two, 0, 0, 999, 0, NULL, NULL) != CL_INVALID_VALUE) exit(98);
}

int main(int count, char **words) {
    const char *scenario = count > 1 ? words[1] : "";
    cl_platform_id platform;
    check(clGetPlatformIDs(1, &platform, NULL));
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    if (!strcmp(scenario, "idle")) return 0;

    const char *source = "kernel void add_one(global float *x) { x[get_global_id(1) * 16 + get_global_id(0)] += 1; }"
                         "kernel void nothing() {}";
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    check(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    if (!strcmp(scenario, "threads")) {
        pthread_t threads[4];
        for (int each = 0; each < 4; each++) pthread_create(&threads[each], NULL, add, (void *)100);
        for (int each = 0; each < 4; each++) pthread_join(threads[each], NULL);
        return 0;
    }

    add((void *)3);
    const size_t eight = 8;
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_kernel nothing = clCreateKernel(program, "nothing", NULL);
    if (!strcmp(scenario, "crash") || !strcmp(scenario, "hang")) {
        cl_event never = clCreateUserEvent(context, NULL);
        check(clEnqueueNDRangeKernel(queue, nothing, 1, NULL, &eight, NULL, 1, &never, NULL));
        fflush(stdout);
        if (!strcmp(scenario, "hang")) pause();
        raise(SIGKILL);
    }
    if (!strcmp(scenario, "copies")) copy(queue);
    check(clEnqueueNDRangeKernel(queue, nothing, 1, NULL, &eight, NULL, 0, NULL, NULL));
    check(clFinish(queue));
    return atoi(scenario);
}
