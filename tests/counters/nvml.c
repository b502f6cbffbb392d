/* Stands in for NVIDIA's library, with two GPUs. The second is too old for the energy counter. */
#include <stdio.h>
#include <string.h>

enum { INVALID = 2, NOT_SUPPORTED = 3 };
static const char *gpus[] = {"GPU-new", "GPU-old"};

int nvmlInit_v2(void) { return 0; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const char **gpu) {
    if (index > 1) return INVALID;
    *gpu = gpus[index];
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, const char **gpu) {
    return nvmlDeviceGetHandleByIndex_v2(!strcmp(uuid, gpus[0]) ? 0 : !strcmp(uuid, gpus[1]) ? 1 : 2, gpu);
}

int nvmlDeviceGetName(const char *gpu, char *name, unsigned length) { return snprintf(name, length, "%s", gpu) < 0; }

int nvmlDeviceGetTotalEnergyConsumption(const char *gpu, unsigned long long *millijoules) {
    *millijoules = 5000000000000;
    return gpu == gpus[0] ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetPowerUsage(const char *gpu, unsigned *milliwatts) {
    *milliwatts = 70500;
    return 0;
}
