/* BLAS and LAPACK, if there are any, as `routines.py` calls them. */

enum { ROW_MAJOR = 101 };

static void *lapack;
static const char *decoration; /* before the name of each routine */

static void *lapack_routine(const char *format, const Request *request) {
    char name[64];
    snprintf(name, sizeof name, format, decoration, request->prefix);
    return dlsym(lapack, name);
}

/* SciPy's own copy gives Python's bits, so that comes first for as long as it is there. */
static void open_lapack(void) {
    const char *const names[] = {"libopenblas.so.0", "libflexiblas.so.3", "libmkl_rt.so", 0};
    lapack = open_library("TRIGA_LAPACK", names + 3, "scipy_zgesv_");
    decoration = lapack ? "scipy_" : "";
    if (!lapack) lapack = open_library("TRIGA_LAPACK", names, "zgesv_");
}

static int has_routines(int wanted) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_lapack);
    if (!lapack || !(wanted & DECOMPOSITIONS)) return lapack != 0;
    return lapack_routine("%sLAPACKE_%cgesdd", &(Request){.prefix = 'z'}) != 0;
}

static void multiply(Request *request) {
    void (*gemm)(const char *, const char *, int *, int *, int *, void *, void *, int *, void *,
                 int *, void *, void *, int *, size_t, size_t) =
        lapack_routine("%s%cgemm_", request);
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
    potrf = lapack_routine("%s%cpotrf_", request);
    getrf = lapack_routine("%s%cgetrf_", request);
    gesv = lapack_routine("%s%cgesv_", request);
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

/* A matrix of a stack that is stored by rows, as LAPACKE's arguments have it. */
#define BY_ROWS(stack) member_of(stack, number, request->size), (int)(stack)->strides[1]

static char *element_of(const Request *request, int operand, i64 number, i64 row, i64 column) {
    const Strided *stack = request->operands + operand;
    return member_of(stack, number, request->size)
           + (row * stack->strides[1] + column) * request->size;
}

static void copy_columns(const Request *request, i64 number, i64 count) {
    for (i64 row = 0; row < request->operands[0].shape[1]; row++)
        memcpy(element_of(request, 1, number, row, 0), element_of(request, 0, number, row, 0),
               count * request->size);
}

/* R is left in the upper triangle, and Q in the second operand if that has any columns. */
static int reflect(const Request *request, i64 number, void *scales, int is_complex) {
    int (*geqrf)(int, int, int, void *, int, void *) = lapack_routine("%sLAPACKE_%cgeqrf", request);
    int (*make_q)(int, int, int, int, void *, int, void *) =
        lapack_routine(is_complex ? "%sLAPACKE_%cungqr" : "%sLAPACKE_%corgqr", request);
    const Strided *a = request->operands, *q = a + 1;
    int m = a->shape[1], n = a->shape[2], least = m < n ? m : n;
    int code = geqrf(ROW_MAJOR, m, n, BY_ROWS(a), scales);
    if (code || !q->shape[2]) return code;
    copy_columns(request, number, least);
    return make_q(ROW_MAJOR, m, q->shape[2], least, BY_ROWS(q), scales);
}

/* The eigenvalues or the singular values are left on the diagonal. */
static int diagonalise(const Request *request, i64 number, char *values, int is_complex) {
    int (*eigh)(int, char, char, int, void *, int, void *) =
        lapack_routine(is_complex ? "%sLAPACKE_%cheevd" : "%sLAPACKE_%csyevd", request);
    int (*svd)(int, char, int, int, void *, int, void *, void *, int, void *, int) =
        lapack_routine("%sLAPACKE_%cgesdd", request);
    const Strided *a = request->operands, *left = a + 1, *right = a + 2;
    int m = a->shape[1], n = a->shape[2], has_vectors = left->shape[1] && left->shape[2], code;
    if (request->routine == EIGH) {
        code = eigh(ROW_MAJOR, has_vectors ? 'V' : 'N', 'L', n, BY_ROWS(a), values);
        if (has_vectors) copy_columns(request, number, n);
    } else if (has_vectors) {
        char job = left->shape[2] != right->shape[1] ? 'A' : 'S';
        code = svd(ROW_MAJOR, job, m, n, BY_ROWS(a), values, BY_ROWS(left), BY_ROWS(right));
    } else {
        code = svd(ROW_MAJOR, 'N', m, n, BY_ROWS(a), values, 0, m, 0, n);
    }
    int part = request->size >> is_complex;
    for (int k = 0; k < m && k < n; k++)
        memcpy(memset(element_of(request, 0, number, k, k), 0, request->size), values + k * part,
               part);
    return code;
}

static int decompose(const Request *request) {
    int is_complex = request->prefix == 'c' || request->prefix == 'z', code = 0;
    char *values = malloc(request->operands[0].shape[2] * request->size);
    for (i64 n = 0; values && !code && n < request->operands[0].shape[0]; n++)
        code = request->routine == QR ? reflect(request, n, values, is_complex)
                                      : diagonalise(request, n, values, is_complex);
    int is_full = !values || code < -1000; /* as LAPACKE says that it is */
    free(values);
    if (is_full)
        return fail(TRIGA_OUT_OF_MEMORY, "MemoryError: there is no room for LAPACK's work");
    return code ? fail(TRIGA_KERNEL_ERROR, "LinAlgError: LAPACK ended with status %d", code)
                : TRIGA_OK;
}

static int call(Execution *run, void *function, const i64 *words) {
    Request request;
    if (!read_request(words, &request)) return FINISHED;
    if (request.routine >= QR) return (failure = decompose(&request)) ? RAISED : FINISHED;
    request.routine == GEMM ? multiply(&request) : factorise(&request);
    return FINISHED;
}
