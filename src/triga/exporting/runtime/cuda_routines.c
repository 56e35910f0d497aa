/* cuBLAS, cuSOLVER and cuFFT, each if it is installed, as `vendor/cuda.py` calls them. */
#include <ctype.h>

enum { LOWER = 0, MOST_PLANS = 16 };

static struct {
    const char *variable, *names[4], *create, *set_stream; /* the first name is CUDA 13's */
    void *library, *handle;
    int is_known;
} vendors[] = {
    {"TRIGA_CUBLAS",
     {"libcublas.so.13", "libcublas.so.12"},
     "cublasCreate_v2",
     "cublasSetStream_v2"},
    {"TRIGA_CUSOLVER",
     {"libcusolver.so.12", "libcusolver.so.11"},
     "cusolverDnCreate",
     "cusolverDnSetStream"},
    {"TRIGA_CUFFT", {"libcufft.so.12", "libcufft.so.11"}, "cufftPlanMany"},
};

static int has_routines(int wanted) {
    for (int n = 0; n < 3; n++) {
        typeof(*vendors) *each = vendors + n;
        if (!(wanted >> n & 1)) continue;
        const char *const *names = each->names + (driver_major() < 13);
        if (!each->is_known) each->library = open_library(each->variable, names, each->create);
        int (*create)(void **) =
            each->library && each->set_stream ? dlsym(each->library, each->create) : 0;
        if (!each->is_known && create && create(&each->handle)) each->library = 0;
        each->is_known = 1;
        if (!each->library) return 0;
    }
    return 1;
}

/* They have a routine for each type. The format has a `%c` for its prefix. */
static void *find_routine(void *library, const char *format, int prefix) {
    char name[64];
    snprintf(name, sizeof name, format, prefix);
    return dlsym(library, name);
}

static void *handle_on_stream(int n) {
    int (*set_stream)(void *, void *) = dlsym(vendors[n].library, vendors[n].set_stream);
    set_stream(vendors[n].handle, queue.stream);
    return vendors[n].handle;
}

static int multiply(Request *request) {
    int (*gemm)(void *, int, int, int, int, int, void *, void *, int, void *, int, void *, void *,
                int);
    int (*batched)(void *, int, int, int, int, int, void *, void *, int, i64, void *, int, i64,
                   void *, void *, int, i64, int);
    gemm = find_routine(vendors[0].library, "cublas%cgemm_v2", toupper(request->prefix));
    batched =
        find_routine(vendors[0].library, "cublas%cgemmStridedBatched", toupper(request->prefix));
    Product p = product_of(request);
    void *handle = handle_on_stream(0);
    if (p.count == 1)
        return gemm(handle, p.is_transposed[0], p.is_transposed[1], p.rows, p.columns, p.depth,
                    &request->alpha, p.addresses[0], p.leading[0], p.addresses[1], p.leading[1],
                    &request->beta, p.addresses[2], p.leading[2]);
    return batched(handle, p.is_transposed[0], p.is_transposed[1], p.rows, p.columns, p.depth,
                   &request->alpha, p.addresses[0], p.leading[0], p.steps[0] / request->size,
                   p.addresses[1], p.leading[1], p.steps[1] / request->size, &request->beta,
                   p.addresses[2], p.leading[2], p.steps[2] / request->size, p.count);
}

static int factorise(const Request *request) {
    void *library = vendors[1].library, *handle = handle_on_stream(1);
    int prefix = toupper(request->prefix), is_cholesky = request->routine == POTRF;
    int (*measure_work)(void *, int, int, void *, int, int *) = find_routine(
        library, is_cholesky ? "cusolverDn%cpotrf_bufferSize" : "cusolverDn%cgetrf_bufferSize",
        prefix);
    int (*potrf)(void *, int, int, void *, int, void *, int, void *) =
        find_routine(library, "cusolverDn%cpotrf", prefix);
    int (*getrf)(void *, int, int, void *, int, void *, void *, void *) =
        find_routine(library, "cusolverDn%cgetrf", prefix);
    int (*getrs)(void *, int, int, int, void *, int, void *, void *, int, void *) =
        find_routine(library, "cusolverDn%cgetrs", prefix);
    const Strided *stack = request->operands, *sides = stack + 2;
    int n = stack->shape[2], leading = leading_of(stack), length = 0;
    int code = measure_work(handle, is_cholesky ? LOWER : n, n, stack->address, leading, &length);
    Pointer block = {0};
    if (code
        || (failure =
                take(256 + (i64)length * request->size, &block, "a factorisation's workspace")))
        return code;
    char *info = (char *)block.address, *work = info + 256;
    for (i64 system = 0; system < stack->shape[0] && !code; system++) {
        void *a = member_of(stack, system, request->size), *own = member_of(stack + 1, system, 4);
        code = is_cholesky ? potrf(handle, LOWER, n, a, leading, work, length, own)
                           : getrf(handle, n, n, a, leading, work, own, info);
        if (!code && request->routine == GESV && sides->shape[1])
            code = getrs(handle, 0, n, sides->shape[1], a, leading, own,
                         member_of(sides, system, request->size), leading_of(sides), info);
    }
    give_back(&block);
    return code;
}

typedef struct {
    int rank, lengths[3], given[3], made[3], stride, distances[2], type, batch;
} Layout;

/* Each plan holds a workspace, so only a few are kept. */
static int find_plan(Layout *layout, int *plan) {
    static struct { Layout layout; int plan; } plans[MOST_PLANS];
    static unsigned made;
    int (*destroy)(int) = dlsym(vendors[2].library, "cufftDestroy");
    int (*create)(int *, int, int *, int *, int, int, int *, int, int, int, int) =
        dlsym(vendors[2].library, "cufftPlanMany");
    for (int n = 0; n < MOST_PLANS; n++)
        if (!memcmp(&plans[n].layout, layout, sizeof *layout)) return *plan = plans[n].plan, 0;
    int code = create(plan, layout->rank, layout->lengths, layout->given, layout->stride,
                      layout->distances[0], layout->made, layout->stride, layout->distances[1],
                      layout->type, layout->batch);
    if (code) return code;
    if (made >= MOST_PLANS) finish(), destroy(plans[made % MOST_PLANS].plan);
    plans[made % MOST_PLANS].layout = *layout;
    plans[made++ % MOST_PLANS].plan = *plan;
    return 0;
}

static int run_plan(Layout *layout, const char *function, void *source, void *target,
                    int direction) {
    int (*set_stream)(int, void *) = dlsym(vendors[2].library, "cufftSetStream");
    int (*run)(int, void *, void *, int) = dlsym(vendors[2].library, function);
    int plan, code = find_plan(layout, &plan);
    if (!code) code = set_stream(plan, queue.stream);
    return code ? code : run(plan, source, target, direction);
}

static int transform(const Request *request) {
    static const struct { int type; const char *function; } kinds[][3] = {
        {{0x29, "cufftExecC2C"}, {0x2a, "cufftExecR2C"}, {0x2c, "cufftExecC2R"}},
        {{0x69, "cufftExecZ2Z"}, {0x6a, "cufftExecD2Z"}, {0x6c, "cufftExecZ2D"}},
    };
    const Strided *x = request->operands, *signal = x + 1;
    int way = request->routine < RFFT ? 0 : request->routine - IFFT, code = 0;
    typeof(**kinds) kind = kinds[request->prefix == 'z'][way];
    if (way) {
        const Strided *source = way == 1 ? signal : x, *target = way == 1 ? x : signal;
        int n = signal->shape[1], half = n / 2 + 1;
        Layout layout = {1, {n}, {way == 1 ? n : half}, {way == 1 ? half : n}, 1,
                         {source->shape[1], target->shape[1]}, kind.type, x->shape[0]};
        return run_plan(&layout, kind.function, source->address, target->address, 0);
    }
    /* A plan has one axis of transforms, so the shorter of the two takes a call for each index. */
    i64 inner = x->shape[x->ndim - 1], outer = x->shape[0], is_by_inner = inner <= outer;
    int distance = is_by_inner ? x->strides[0] : 1;
    Layout layout = {
        x->ndim - 2, .stride = inner, {distance, distance}, kind.type, is_by_inner ? outer : inner};
    for (int axis = 0; axis < layout.rank; axis++)
        layout.lengths[axis] = layout.given[axis] = layout.made[axis] = x->shape[1 + axis];
    for (i64 n = 0; n < (is_by_inner ? inner : outer) && !code; n++) {
        char *start = x->address + n * (is_by_inner ? 1 : x->strides[0]) * request->size;
        code = run_plan(&layout, kind.function, start, start, request->routine == IFFT ? 1 : -1);
    }
    return code;
}

static int call(Execution *run, void *function, const i64 *words) {
    Request request;
    if (!read_request(words, &request)) return FINISHED;
    int code = request.routine == GEMM ? multiply(&request)
               : request.routine < FFT ? factorise(&request)
                                       : transform(&request);
    if (code)
        failure = fail(TRIGA_DEVICE_ERROR,
                       "DeviceError: a routine of CUDA's libraries failed with status %d", code);
    return failure ? RAISED : FINISHED;
}
