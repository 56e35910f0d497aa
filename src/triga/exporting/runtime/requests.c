/* A kernel's request for a library's routine, as `requests.py` and `routines.py` have it. */
#include <dlfcn.h>

enum { GEMM = 1, POTRF, GETRF, GESV, FFT, IFFT, RFFT, IRFFT, SORT, QR, EIGH, SVD };

typedef struct { char *address; i64 ndim; const i64 *shape, *strides; /* in elements */ } Strided;

typedef struct {
    int routine, size;
    char prefix; /* of BLAS, for the first operand's type */
    union { float single[2]; double twice[2]; } alpha, beta;
    Strided operands[3];
} Request;

/* A product's a, b and c, stored by columns, and the bytes from each to the next of its stack. */
typedef struct {
    int rows, columns, depth, is_transposed[3], leading[3];
    char *addresses[3];
    i64 count, steps[3];
} Product;

/* Returns whether there is anything to do. */
static int read_request(const i64 *words, Request *request) {
    const char *letters = "fdFD";
    int kind = strchr(letters, words[1]) - letters;
    const double *alpha = (const double *)words + 3;
    *request = (Request){words[0], (int[]){4, 8, 8, 16}[kind], "sdcz"[kind]};
    for (int part = 0; part < 2; part++) {
        if (kind % 2)
            request->alpha.twice[part] = alpha[part], request->beta.twice[0] = words[2];
        else
            request->alpha.single[part] = alpha[part], request->beta.single[0] = words[2];
    }
    const i64 *word = words + 6;
    for (int n = 0; n < words[5]; n++, word += 2 + 2 * word[1])
        request->operands[n] = (Strided){(char *)word[0], word[1], word + 2, word + 2 + word[1]};
    for (int axis = 0; axis < request->operands[0].ndim; axis++)
        if (!request->operands[0].shape[axis]) return 0;
    return 1;
}

static int is_by_columns(const Strided *stack, int rows) {
    return stack->strides[rows] == 1 && stack->strides[3 - rows] >= stack->shape[rows];
}

static Product product_of(const Request *request) {
    const Strided *c = request->operands;
    int rows = is_by_columns(c, 1) ? 1 : 2; /* or else the transposes are multiplied */
    const Strided *each[3] = {c + rows, c + 3 - rows, c};
    Product product = {c->shape[rows], c->shape[3 - rows], each[0]->shape[3 - rows]};
    product.count = c->shape[0];
    for (int n = 0; n < 3; n++) {
        product.is_transposed[n] = !is_by_columns(each[n], rows);
        product.leading[n] = each[n]->strides[product.is_transposed[n] ? rows : 3 - rows];
        product.addresses[n] = each[n]->address;
        product.steps[n] = each[n]->strides[0] * request->size;
    }
    return product;
}

/* Of a factorisation's work array. The stride of an axis of length 1 means nothing. */
static int leading_of(const Strided *stack) {
    return stack->shape[1] > 1 ? stack->strides[1] : stack->shape[stack->ndim - 1];
}

static char *member_of(const Strided *stack, i64 number, int size) {
    return stack->address + number * stack->strides[0] * size;
}

/* The first that has a symbol: one that a variable names, then these, then those of the export. */
static void *open_library(const char *variable, const char *const *names, const char *symbol) {
    const char *const asked[] = {getenv(variable), 0}, *const none[] = {0};
    const char *const *choices[] = {*asked ? asked : names, *asked ? none : triga_build.fallbacks};
    for (int n = 0; n < 2; n++) {
        for (const char *const *name = choices[n]; *name; name++) {
            void *library = **name ? dlopen(*name, RTLD_NOW) : 0;
            if (library && dlsym(library, symbol)) return library;
        }
    }
    return 0;
}
