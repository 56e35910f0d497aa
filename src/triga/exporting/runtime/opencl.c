/* An OpenCL device. The system's library is loaded by the first call, and needs no headers. */

enum { GPU = 1 << 2, ANY_DEVICE = -1, READ_WRITE = 1, EXACT_DIVISION = 1 << 7, MOST_DEVICES = 64 };
enum {
    DEVICE_TYPE = 0x1000,
    SINGLE_FP_CONFIG = 0x101b,
    DEVICE_NAME = 0x102b,
    QUEUE_CONTEXT = 0x1090,
    QUEUE_DEVICE = 0x1091,
    QUEUE_PROPERTIES = 0x1093,
    BUILD_LOG = 0x1183
}; /* questions */
enum { ALLOCATION_FAILURE = -4, OUT_OF_HOST_MEMORY = -6, OUT_OF_ORDER = 1, BUILD_ATTEMPTS = 3 };

#define EVENTS unsigned, void *, void *
#define NO_EVENTS 0, 0, 0
#define RECTANGLE const size_t *, const size_t *, const size_t *, size_t, size_t, size_t, size_t
#define OPENCL_FUNCTIONS(X)                                                                       \
    X(int, clGetPlatformIDs, unsigned, void **, unsigned *)                                       \
    X(int, clGetDeviceIDs, void *, uint64_t, unsigned, void **, unsigned *)                       \
    X(int, clGetDeviceInfo, void *, unsigned, size_t, void *, size_t *)                           \
    X(int, clGetCommandQueueInfo, void *, unsigned, size_t, void *, size_t *)                     \
    X(void *, clCreateContext, void *, unsigned, void **, void *, void *, int *)                  \
    X(void *, clCreateCommandQueue, void *, void *, uint64_t, int *)                              \
    X(void *, clCreateProgramWithSource, void *, unsigned, const char *const *, void *, int *)    \
    X(int, clBuildProgram, void *, unsigned, void **, const char *, void *, void *)               \
    X(int, clGetProgramBuildInfo, void *, void *, unsigned, size_t, void *, size_t *)             \
    X(void *, clCreateKernel, void *, const char *, int *)                                        \
    X(void *, clCreateBuffer, void *, uint64_t, size_t, void *, int *)                            \
    X(int, clEnqueueReadBufferRect, void *, void *, unsigned, RECTANGLE, void *, EVENTS)          \
    X(int, clEnqueueWriteBufferRect, void *, void *, unsigned, RECTANGLE, void *, EVENTS)         \
    X(int, clEnqueueCopyBuffer, void *, void *, void *, size_t, size_t, size_t, EVENTS)           \
    X(int, clEnqueueCopyBufferRect, void *, void *, void *, RECTANGLE, EVENTS)                    \
    X(int, clReleaseMemObject, void *) X(int, clFinish, void *) X(int, clFlush, void *)

#define DECLARE(type, name, ...) type (*name)(__VA_ARGS__);
static struct { OPENCL_FUNCTIONS(DECLARE) } cl;
static void *device, *own_stream;

const Driver *triga_connect(void *library);

static int driver_status(int code, const char *doing) {
    int is_full = code == ALLOCATION_FAILURE || code == OUT_OF_HOST_MEMORY;
    if (!code) return TRIGA_OK;
    return fail(is_full ? TRIGA_OUT_OF_MEMORY : TRIGA_DEVICE_ERROR,
                "%s: OpenCL cannot %s (error %d)", is_full ? "MemoryError" : "DeviceError", doing,
                code);
}

/* Returns whether the library is whole, and knows of a platform. */
static int connect_to(const char *name) {
    void *library = *name ? dlopen(name, RTLD_NOW) : 0;
    const Driver *connected = library ? triga_connect(library) : 0;
    unsigned count = 0;
#define FIND_IN_OPENCL(type, name, ...) &&(cl.name = dlsym(library, #name))
    if (!(connected OPENCL_FUNCTIONS(FIND_IN_OPENCL)) || cl.clGetPlatformIDs(0, 0, &count)
        || !count)
        return 0;
    adopt_driver(connected);
    return 1;
}

/* The export may have used PyOpenCL's copy. Its folder follows, and then the drivers that it knows
 * only by name. */
static int connect_to_fallback(void) {
    const char *const *given = triga_build.fallbacks;
    if (!given[0] || access(given[0], R_OK)) return 0;
    setenv("PYOPENCL_HOME", given[1], 0);
    for (const char *const *name = given + 2; *name; name++) dlopen(*name, RTLD_LAZY);
    return connect_to(given[0]);
}

static int load_driver(void) {
    const char *asked = getenv("TRIGA_OPENCL");
    if (vendor
        || (asked ? connect_to(asked) : connect_to("libOpenCL.so.1") || connect_to_fallback()))
        return TRIGA_OK;
    return fail(TRIGA_DEVICE_ERROR,
                "DeviceError: OpenCL's driver is missing: %s cannot be loaded, or has no platform",
                asked ? asked : "libOpenCL.so.1");
}

/* How well it suits. Code for a GPU has barriers that some CPUs' OpenCL compiles wrongly. */
static int merit_of(void *candidate) {
    char name[256] = "";
    uint64_t type = 0;
    cl.clGetDeviceInfo(candidate, DEVICE_NAME, sizeof name - 1, name, 0);
    cl.clGetDeviceInfo(candidate, DEVICE_TYPE, sizeof type, &type, 0);
    if (*triga_build.device_name && !strcmp(name, triga_build.device_name)) return 3;
    return type & GPU ? 2 : !triga_build.is_for_gpu;
}

/* Ranks share out the devices that suit best, and a number counts among those too. */
static int choose_device(int number) {
    void *platforms[MOST_DEVICES], *found[MOST_DEVICES], *best[MOST_DEVICES];
    unsigned platform_count = 0, count = 0;
    int best_count = 0, best_merit = 1;
    cl.clGetPlatformIDs(MOST_DEVICES, platforms, &platform_count);
    for (unsigned p = 0; p < platform_count && p < MOST_DEVICES; p++) {
        if (cl.clGetDeviceIDs(platforms[p], (uint32_t)ANY_DEVICE, MOST_DEVICES, found, &count))
            continue;
        for (unsigned n = 0; n < count && n < MOST_DEVICES; n++) {
            int merit = merit_of(found[n]);
            if (merit > best_merit) best_merit = merit, best_count = 0;
            if (merit == best_merit && best_count < MOST_DEVICES) best[best_count++] = found[n];
        }
    }
    if (!best_count || number >= best_count)
        return fail(TRIGA_DEVICE_ERROR,
                    "DeviceError: there is no device %d, as OpenCL has %d that suit the library",
                    best_count ? number : 0, best_count);
    device = best[number < 0 ? local_rank() % best_count : number];
    return TRIGA_OK;
}

static int open_device(int number) {
    int code = 0, status = load_driver();
    if (status || (!queue.context && (status = choose_device(number)))) return status;
    if (!queue.context) queue.context = cl.clCreateContext(0, 1, &device, 0, 0, &code);
    if (!code) own_stream = cl.clCreateCommandQueue(queue.context, device, 0, &code);
    if (!queue.stream) queue.stream = own_stream;
    return driver_status(code, "open the device");
}

/* A command queue that is given before any other call brings its context and its device. */
static int use_stream(void *stream) {
    void *context, *its_device;
    uint64_t properties;
    if (!stream) return queue.stream = own_stream, TRIGA_OK;
    int status = load_driver();
    if (status) return status;
    int code = cl.clGetCommandQueueInfo(stream, QUEUE_CONTEXT, sizeof context, &context, 0);
    if (!code)
        code = cl.clGetCommandQueueInfo(stream, QUEUE_DEVICE, sizeof its_device, &its_device, 0);
    if (!code)
        code =
            cl.clGetCommandQueueInfo(stream, QUEUE_PROPERTIES, sizeof properties, &properties, 0);
    if (code) return driver_status(code, "use this command queue");
    if (properties & OUT_OF_ORDER)
        return fail(TRIGA_BAD_ARGUMENT, "ValueError: the command queue must keep its order");
    if (queue.context && (context != queue.context || its_device != device))
        return fail(
            TRIGA_BAD_ARGUMENT,
            "ValueError: a command queue of another context must be set before any other call");
    queue.context = context, queue.stream = stream, device = its_device;
    return TRIGA_OK;
}

static int load_code(Code *code) {
    uint64_t single = 0;
    int status;
    cl.clGetDeviceInfo(device, SINGLE_FP_CONFIG, sizeof single, &single, 0);
    const char *flags = single & EXACT_DIVISION && !code->is_fast_math
        ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
    void *program = cl.clCreateProgramWithSource(queue.context, 1, code->images + 1, 0, &status);
    /* PoCL fails if another rank replaces the same file in its cache at that moment. */
    int is_built = 0;
    for (int attempt = 0; attempt < BUILD_ATTEMPTS && !status && !is_built; attempt++)
        is_built = !cl.clBuildProgram(program, 1, &device, flags, 0, 0);
    if (!status && !is_built) {
        char log[LONGEST_MESSAGE / 2] = "";
        cl.clGetProgramBuildInfo(program, device, BUILD_LOG, sizeof log - 1, log, 0);
        return fail(TRIGA_DEVICE_ERROR, "DeviceError: OpenCL refused a kernel: %s", log);
    }
    for (Function *each = code->functions; each < code->functions + code->function_count && !status;
         each++)
        each->handle = cl.clCreateKernel(program, each->name, &status);
    return driver_status(status, "load a kernel");
}

static int locate(Pointer given, int *is_on_device, int *is_shared_with_host) {
    *is_on_device = given.memory != 0;
    return TRIGA_OK;
}

static int allocate(i64 nbytes, Pointer *block) {
    int code;
    *block = (Pointer){(i64)cl.clCreateBuffer(queue.context, READ_WRITE, nbytes, 0, &code)};
    return !code;
}

static void release(Pointer block) { cl.clReleaseMemObject((void *)block.memory); }

static int copy_row(Pointer to, Pointer from, i64 width) {
    void *target = (void *)to.memory, *source = (void *)from.memory;
    if (to.memory == HOST) return driver.read(&queue, (void *)to.address, from, width);
    if (from.memory == HOST) return driver.write(&queue, to, (void *)from.address, width);
    return cl.clEnqueueCopyBuffer(queue.stream, source, target, from.address, to.address, width,
                                  NO_EVENTS);
}

static i64 column_of(Pointer at, i64 pitch) { return at.memory == HOST ? 0 : at.address % pitch; }

static int copy_rows(Pointer to, Pointer from, i64 width, i64 height, i64 pitch) {
    const size_t region[] = {width, height, 1}, zero[] = {0, 0, 0};
    const size_t into[] = {to.address % pitch, to.address / pitch, 0};
    const size_t out_of[] = {from.address % pitch, from.address / pitch, 0};
    void *target = (void *)to.memory, *source = (void *)from.memory;
    if (to.memory == HOST)
        return cl.clEnqueueReadBufferRect(queue.stream, source, 1, out_of, zero, region, pitch, 0,
                                          pitch, 0, (void *)to.address, NO_EVENTS);
    if (from.memory == HOST)
        return cl.clEnqueueWriteBufferRect(queue.stream, target, 1, into, zero, region, pitch, 0,
                                           pitch, 0, (void *)from.address, NO_EVENTS);
    return cl.clEnqueueCopyBufferRect(queue.stream, source, target, out_of, into, region, pitch, 0,
                                      pitch, 0, NO_EVENTS);
}

/* NVIDIA's driver takes a buffer to be whole rows of the pitch. So no rectangle may cross the end
 * of such a row, and the last row, which may be cut short, goes alone. */
static int transfer(Pointer to, Pointer from, i64 width, i64 height, i64 pitch) {
    i64 last = (height - 1) * pitch;
    int code = copy_row(moved(to, last), moved(from, last), width);
    for (i64 part; height > 1 && width && !code; width -= part) {
        i64 one = column_of(to, pitch), other = column_of(from, pitch);
        part = pitch - (one > other ? one : other);
        part = part < width ? part : width;
        code = copy_rows(to, from, part, height - 1, pitch);
        to = moved(to, part), from = moved(from, part);
    }
    return driver_status(code, "copy an array");
}

static int finish(void) { return driver_status(cl.clFinish(queue.stream), "finish its work"); }

static void flush(void) { cl.clFlush(queue.stream); }

/* OpenCL's kernels never ask for a routine. */
static int has_routines(int wanted) { return 0; }
static int call(Execution *run, void *function, const i64 *request) { return FINISHED; }
