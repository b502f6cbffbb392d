/* A stand-in for TensorFlow Lite's GPU delegate. It takes SOFTMAX, and has an OpenCL kernel compute each exponential.
 * STAND_IN_GPU=missing makes it fail on every model, like the real one without OpenCL.
 * `idle` makes it take nothing. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <math.h>

static float exp_on_device(float value) {
    static cl_command_queue queue;
    static cl_kernel kernel;
    static cl_mem result;
    if (!queue) {
        const char *source = "kernel void exponential(float value, global float *to) { *to = exp(value); }";
        cl_platform_id platform;
        cl_device_id device;
        clGetPlatformIDs(1, &platform, NULL);
        clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
        cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
        cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
        clBuildProgram(program, 1, &device, "", NULL, NULL);
        queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
        kernel = clCreateKernel(program, "exponential", NULL);
        result = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof value, NULL, NULL);
        clSetKernelArg(kernel, 1, sizeof result, &result);
    }
    clSetKernelArg(kernel, 0, sizeof value, &value);
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){1}, NULL, 0, NULL, NULL);
    clEnqueueReadBuffer(queue, result, CL_TRUE, 0, sizeof value, &value, 0, NULL, NULL);
    return value;
}

#define expf exp_on_device
#include "../runtimes/softmax_delegate.c"

enum { QUANTISED_MODELS = 1, ONLY_OPENCL = 2 };
typedef struct { int32_t fp16, usage, priorities[3]; int64_t flags; int32_t partitions; void *rest[2]; } Options;

Options TfLiteGpuDelegateOptionsV2Default(void) {
    return (Options){.priorities = {1}, .flags = QUANTISED_MODELS, .partitions = 1};
}

Delegate *TfLiteGpuDelegateV2Create(const Options *options) {
    const char *state = getenv("STAND_IN_GPU") ? getenv("STAND_IN_GPU") : "";
    if (options->flags != (QUANTISED_MODELS | ONLY_OPENCL) || options->partitions != 1) return NULL;
    char *keys[] = {"device", "enabled"};
    char *values[] = {strcmp(state, "missing") ? "sound" : "broken", strcmp(state, "idle") ? "true" : "false"};
    return tflite_plugin_create_delegate(keys, values, 2, NULL);
}

void TfLiteGpuDelegateV2Delete(Delegate *delegate) { tflite_plugin_destroy_delegate(delegate); }
