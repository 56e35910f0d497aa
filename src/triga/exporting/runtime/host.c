/* A library for the CPU. Arrays are used where they lie, so there is nothing to enter. */
#include <sys/mman.h>

enum { IS_ON_HOST = 1, LINE_BYTES = 64, HUGE_PAGE_BYTES = 2 << 20 };

static int allocate(i64 nbytes, Pointer *block) {
    void *memory;
    if (posix_memalign(&memory, LINE_BYTES, nbytes)) return 0;
#ifdef MADV_HUGEPAGE
    i64 first_page = ((i64)memory + 4095) & -4096;
    if (nbytes >= 2 * HUGE_PAGE_BYTES) madvise((void *)first_page, nbytes - 4096, MADV_HUGEPAGE);
#endif
    *block = (Pointer){0, (i64)memory};
    return 1;
}

static void release(Pointer block) { free((void *)block.address); }

__attribute__((destructor)) static void unload(void) { empty_pool(); }

static int transfer(Pointer to, Pointer from, i64 width, i64 height, i64 pitch) {
    for (i64 row = 0; row < height; row++)
        memcpy((char *)to.address + row * pitch, (char *)from.address + row * pitch, width);
    return TRIGA_OK;
}

static int begin_call(void) {
    if (triga_build.suits_processor()) return TRIGA_OK;
    return fail(TRIGA_DEVICE_ERROR, "DeviceError: this processor lacks instructions that the "
                "library was built with: export it here, or with TRIGA_CC naming an older -march");
}

static void end_call(void) {}

static int place_operands(const Entry *entry, Operand *operands) {
    for (int n = 0; n < entry->parameter_count; n++)
        if (operands[n].given.memory)
            return fail(TRIGA_BAD_ARGUMENT,
                        "ValueError: %s has a `buffer`, which only OpenCL takes",
                        entry->parameters[n].name);
    return TRIGA_OK;
}

static int settle_operands(Operand *operands, int count, int status) {
    for (int n = 0; n < count; n++)
        if (operands[n].is_written) tidy_logicals(operands + n);
    return status;
}

static int checked(Execution *run, int status, const Kernel *kernel) { return FINISHED; }

static int run_list(const Way *way, i64 *slots, char *answer) {
    run_on_host((List *)way->list, slots, answer);
    return TRIGA_OK;
}

static int is_valid(const triga_array *array) {
    return describe(&(Operand){0}, array, "the array");
}

int triga_enter(const triga_array *array) { return is_valid(array); }
int triga_exit(const triga_array *array) { return is_valid(array); }
int triga_update_host(const triga_array *array) { return is_valid(array); }
int triga_update_device(const triga_array *array) { return is_valid(array); }
int triga_device_array(const triga_array *array, triga_array *found) {
    return is_valid(memmove(found, array, sizeof *array));
}
int triga_set_device(int number) { return TRIGA_OK; }
int triga_set_stream(void *stream) { return TRIGA_OK; }
int triga_wait(void) { return TRIGA_OK; }

/* BLAS and LAPACK, if the system has them. They take every argument by address. */

static void *lapack;

static void open_lapack(void) {
    const char *const names[] = {"libopenblas.so.0", "libflexiblas.so.3", "libmkl_rt.so", 0};
    lapack = open_library("TRIGA_LAPACK", names, "zgesv_");
}

static int has_routines(int wanted) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_lapack);
    return lapack != 0;
}

static void multiply(Request *request) {
    void (*gemm)(const char *, const char *, int *, int *, int *, void *, void *, int *, void *,
                 int *, void *, void *, int *, size_t, size_t) =
        find_routine(lapack, "%cgemm_", request->prefix);
    Product p = product_of(request);
    for (i64 n = 0; n < p.count; n++)
        gemm(p.is_transposed[0] ? "T" : "N", p.is_transposed[1] ? "T" : "N", &p.rows, &p.columns,
             &p.depth, &request->alpha, p.addresses[0] + n * p.steps[0], p.leading,
             p.addresses[1] + n * p.steps[1], p.leading + 1, &request->beta,
             p.addresses[2] + n * p.steps[2], p.leading + 2, 1, 1);
}

static void factorise(const Request *request) {
    void (*potrf)(const char *, int *, void *, int *, void *, size_t);
    void (*getrf)(int *, int *, void *, int *, void *, int *);
    void (*gesv)(int *, int *, void *, int *, void *, void *, int *, int *);
    potrf = find_routine(lapack, "%cpotrf_", request->prefix);
    getrf = find_routine(lapack, "%cgetrf_", request->prefix);
    gesv = find_routine(lapack, "%cgesv_", request->prefix);
    const Strided *work = request->operands, *sides = work + 2;
    int n = work->shape[2], leading = leading_of(work), unread; /* a zero pivot tells as much */
    for (i64 system = 0; system < work->shape[0]; system++) {
        void *a = member_of(work, system, request->size), *own = member_of(work + 1, system, 4);
        if (request->routine == POTRF) potrf("L", &n, a, &leading, own, 1);
        if (request->routine == GETRF) getrf(&n, &n, a, &leading, own, &unread);
        if (request->routine == GESV)
            gesv(&n, &(int){sides->shape[1]}, a, &leading, own,
                 member_of(sides, system, request->size), &(int){leading_of(sides)}, &unread);
    }
}

static int call(Execution *run, void *function, const i64 *words) {
    Request request;
    if (read_request(words, &request))
        request.routine == GEMM ? multiply(&request) : factorise(&request);
    return FINISHED;
}
