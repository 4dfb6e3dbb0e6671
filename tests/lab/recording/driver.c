/* A stand-in for NVIDIA's libnvidia-ml.so.1. GPU n is the file $STAND_IN_GPUS/n, which holds "USED TOTAL STATE NAME".
   Sizes are MiB, and the state is one of ok, lost, hung, mig and unified. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, GPU_IS_LOST = 15 };

typedef struct { unsigned long long used, total; char state[16], name[64]; } Gpu;
typedef struct { unsigned long long total, free, used; } Memory;

static int load(long handle, Gpu *gpu) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%ld", getenv("STAND_IN_GPUS"), handle - 1);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    int fields = fscanf(file, "%llu %llu %15s %63[^\n]", &gpu->used, &gpu->total, gpu->state, gpu->name);
    fclose(file);
    return fields == 4;
}

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    Gpu gpu;
    for (*count = 0; load(*count + 1, &gpu); ++*count) {}
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
    *handle = index + 1;
    return SUCCESS;
}

int nvmlDeviceGetName(long handle, char *name, unsigned length) {
    Gpu gpu;
    if (!load(handle, &gpu)) return GPU_IS_LOST;
    snprintf(name, length, "%s", gpu.name);
    return SUCCESS;
}

int nvmlDeviceGetMigMode(long handle, unsigned *current, unsigned *pending) {
    Gpu gpu;
    if (!load(handle, &gpu) || strcmp(gpu.state, "mig")) return NOT_SUPPORTED;
    *current = *pending = 1;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(long handle, Memory *memory) {
    Gpu gpu;
    if (!load(handle, &gpu) || !strcmp(gpu.state, "lost")) return GPU_IS_LOST;
    if (!strcmp(gpu.state, "unified")) return NOT_SUPPORTED;
    while (!strcmp(gpu.state, "hung")) pause();
    *memory = (Memory){gpu.total << 20, (gpu.total - gpu.used) << 20, gpu.used << 20};
    return SUCCESS;
}
