/* A stand-in for NVIDIA's driver that can be asked about its GPUs, and does nothing else.
   MOCK_GPUS lists their compute capabilities, as in "70 90". The earlier in the list, the faster. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int capabilities[8];

static int count(void) {
    int found = 0;
    char *rest = getenv("MOCK_GPUS");
    while (*rest) capabilities[found++] = strtol(rest, &rest, 10);
    return found;
}

int cuInit(unsigned flags) { return count() ? atoi(getenv("MOCK_STATUS")) : 100; }
int cuCtxPushCurrent_v2(void *context) { return 0; }
int cuCtxPopCurrent_v2(void **context) { return 0; }
int cuEventQuery(void *event) { return 0; }

int cuDriverGetVersion(int *version) { return *version = atoi(getenv("MOCK_VERSION")), 0; }
static int get_count(int *result) { return *result = count(), 0; }
static int get_device(int *device, int index) { return *device = index, 0; }
static int succeed(void) { return 0; }

static int get_name(char *name, int length, int device) {
    return snprintf(name, length, "Mock %d", capabilities[device]), 0;
}

static int get_attribute(int *value, int attribute, int device) {
    enum { MAJOR = 75, MINOR = 76 };
    int capability = capabilities[device];
    *value = attribute == MAJOR ? capability / 10 : attribute == MINOR ? capability % 10 : 99 - device;
    return 0;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status) {
    *function = !strcmp(name, "cuInit")                 ? (void *)cuInit
                : !strcmp(name, "cuDriverGetVersion")   ? (void *)cuDriverGetVersion
                : !strcmp(name, "cuDeviceGetCount")     ? (void *)get_count
                : !strcmp(name, "cuDeviceGet")          ? (void *)get_device
                : !strcmp(name, "cuDeviceGetName")      ? (void *)get_name
                : !strcmp(name, "cuDeviceGetAttribute") ? (void *)get_attribute
                                                        : (void *)succeed;
    return 0;
}
