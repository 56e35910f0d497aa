/* An NVIDIA GPU, through the driver alone. It is loaded by the first call, and needs no headers. */

enum {
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_UNSUPPORTED_PTX_VERSION = 222,
    DEVICE_MEMORY = 2,
    HOST_MEMORY = 1,
    NON_BLOCKING = 1,
    LANDING_BYTES = 4096
};
enum { MEMORY_TYPE = 2, IS_MANAGED = 8, DEVICE_ORDINAL = 9 }; /* attributes of a pointer */

typedef struct { size_t x, y; int type; void *host; i64 device; void *array; size_t pitch; } Side;
typedef struct { Side from, to; size_t width, height; } Rectangle; /* CUDA_MEMCPY2D */

#define CUDA_FUNCTIONS(X)                                                                         \
    X(cuInit, unsigned) X(cuGetErrorString, int, const char **) X(cuDeviceGetCount, int *)        \
    X(cuDeviceGet, int *, int) X(cuDevicePrimaryCtxRetain, void **, int)                          \
    X(cuDriverGetVersion, int *) X(cuCtxGetCurrent, void **) X(cuCtxGetDevice, int *)             \
    X(cuStreamCreate, void **, unsigned) X(cuStreamSynchronize, void *)                           \
    X(cuMemAlloc_v2, i64 *, size_t) X(cuMemFree_v2, i64) X(cuMemHostAlloc, void **, size_t, unsigned) \
    X(cuMemcpyAsync, i64, i64, size_t, void *) X(cuMemcpy2DAsync_v2, const Rectangle *, void *)   \
    X(cuPointerGetAttributes, unsigned, const int *, void **, i64)                                \
    X(cuModuleLoadData, void **, const void *) X(cuModuleGetFunction, void **, void *, const char *)

#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
static struct { CUDA_FUNCTIONS(DECLARE) } cu;
static Queue recorder;
static int ordinal;

const Driver *triga_connect(void *library);

static int driver_status(int code, const char *doing) {
    const char *text = 0;
    if (!code) return TRIGA_OK;
    cu.cuGetErrorString(code, &text);
    int is_full = code == CUDA_OUT_OF_MEMORY;
    return fail(is_full ? TRIGA_OUT_OF_MEMORY : TRIGA_DEVICE_ERROR,
                "%s: CUDA cannot %s: %s (error %d)", is_full ? "MemoryError" : "DeviceError", doing,
                text ? text : "it gives no reason", code);
}

static int load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return fail(TRIGA_DEVICE_ERROR, "DeviceError: NVIDIA's driver is missing: %s", dlerror());
#define FIND_IN_CUDA(name, ...) &&(cu.name = dlsym(library, #name))
    const Driver *connected = triga_connect(library);
    if (!(connected CUDA_FUNCTIONS(FIND_IN_CUDA)))
        return fail(TRIGA_DEVICE_ERROR, "DeviceError: NVIDIA's driver is too old: update it");
    adopt_driver(connected);
    return driver_status(cu.cuInit(0), "start");
}

/* The GPU that was asked for; or else the one that this thread is using; or else the rank's. */
static int choose_context(int number) {
    int count = 0, code = cu.cuCtxGetCurrent(&queue.context);
    if (!code && number < 0 && queue.context)
        return driver_status(cu.cuCtxGetDevice(&ordinal), "find the GPU");
    if (!code) code = cu.cuDeviceGetCount(&count);
    if (!code && (!count || number >= count))
        return fail(TRIGA_DEVICE_ERROR, "DeviceError: there is no GPU %d, as CUDA has %d",
                    count ? number : 0, count);
    if (!code) code = cu.cuDeviceGet(&ordinal, number < 0 ? local_rank() % count : number);
    return driver_status(code ? code : cu.cuDevicePrimaryCtxRetain(&queue.context, ordinal),
                         "open the GPU");
}

/* Work goes on the default stream, in order with that of the program's other CUDA code. */
static int open_device(int number) {
    int status = load_driver();
    if (status || (status = choose_context(number))) return status;
    int code = driver.enter(&queue);
    if (code) return driver_status(code, "open the GPU");
    recorder = (Queue){.driver = &driver, .context = queue.context};
    if (!(code = cu.cuStreamCreate(&recorder.stream, NON_BLOCKING)))
        code = cu.cuMemHostAlloc(&queue.landing, queue.landing_bytes = LANDING_BYTES, 0);
    queue.recorder = &recorder;
    driver.leave(&queue);
    return driver_status(code, "open the GPU");
}

static int use_stream(void *stream) { return queue.stream = stream, TRIGA_OK; }

/* The CUDA that the driver is made for, such as 12. */
static int driver_major(void) {
    int version = 0;
    cu.cuDriverGetVersion(&version);
    return version / 1000;
}

/* NVRTC labels PTX with its own version, which an older driver refuses unread. So the text is
   offered again as PTX 8.0 for CUDA 12, or 9.0 for 13. If it uses anything newer, that fails too. */
static int load_ptx(void **module, const char *ptx) {
    int status = cu.cuModuleLoadData(module, ptx);
    const char *rest = status == CUDA_UNSUPPORTED_PTX_VERSION ? strstr(ptx, "\n.target") : 0;
    char *relabelled = rest ? malloc(strlen(rest) + 32) : 0;
    if (!relabelled) return status;
    sprintf(relabelled, ".version %d.0%s", driver_major() - 4, rest);
    if (!cu.cuModuleLoadData(module, relabelled)) status = 0;
    free(relabelled);
    return status;
}

static int load_code(Code *code) {
    void *module;
    int status = code->images[0] ? cu.cuModuleLoadData(&module, code->images[0]) : -1;
    if (status) status = load_ptx(&module, code->images[1]);
    for (Function *each = code->functions; each < code->functions + code->function_count && !status;
         each++)
        status = cu.cuModuleGetFunction(&each->handle, module, each->name);
    return driver_status(status, "load a kernel");
}

static int locate(Pointer given, int *is_on_device, int *is_shared_with_host) {
    i64 type = 0, is_managed = 0, owner = 0;
    if (given.memory)
        return fail(TRIGA_BAD_ARGUMENT,
                    "ValueError: an array has a `buffer`, which only OpenCL takes");
    int code = cu.cuPointerGetAttributes(3, (int[]){MEMORY_TYPE, IS_MANAGED, DEVICE_ORDINAL},
                                         (void *[]){&type, &is_managed, &owner}, given.address);
    *is_shared_with_host = is_managed != 0;
    *is_on_device = is_managed || type == DEVICE_MEMORY;
    if (!code && *is_on_device && !is_managed && owner != ordinal)
        return fail(TRIGA_BAD_ARGUMENT,
                    "ValueError: an array is on GPU %d, and the library is using GPU %d",
                    (int)owner, ordinal);
    return driver_status(code, "tell where an array lies");
}

static int allocate(i64 nbytes, Pointer *block) {
    *block = (Pointer){0};
    return !cu.cuMemAlloc_v2(&block->address, nbytes);
}

static void release(Pointer block) {
    cu.cuStreamSynchronize(queue.stream);
    cu.cuMemFree_v2(block.address);
}

static Side side_of(Pointer at, i64 pitch) {
    int is_host = at.memory == HOST;
    return (Side){0, 0,    is_host ? HOST_MEMORY : DEVICE_MEMORY, (void *)at.address, at.address,
                  0, pitch};
}

static int transfer(Pointer to, Pointer from, i64 width, i64 height, i64 pitch) {
    Rectangle rectangle = {side_of(from, pitch), side_of(to, pitch), width, height};
    int code = height == 1 ? cu.cuMemcpyAsync(to.address, from.address, width, queue.stream)
                           : cu.cuMemcpy2DAsync_v2(&rectangle, queue.stream);
    return driver_status(code, "copy an array");
}

static int finish(void) {
    return driver_status(cu.cuStreamSynchronize(queue.stream), "finish its work");
}

static void flush(void) {}
