/* Every library that Triga exports has these same declarations, so one array serves them all. */
#ifndef TRIGA_ARRAY
#include <stdint.h>
#ifndef __cplusplus
#include <stdbool.h>
#endif

enum { TRIGA_OK, TRIGA_KERNEL_ERROR, TRIGA_BAD_ARGUMENT, TRIGA_OUT_OF_MEMORY, TRIGA_DEVICE_ERROR };

enum {
    TRIGA_BOOL = 1,
    TRIGA_INT8, TRIGA_INT16, TRIGA_INT32, TRIGA_INT64,
    TRIGA_UINT8, TRIGA_UINT16, TRIGA_UINT32, TRIGA_UINT64,
    TRIGA_FLOAT32, TRIGA_FLOAT64, TRIGA_COMPLEX64, TRIGA_COMPLEX128,
    TRIGA_LOGICAL /* a bool that takes four bytes, as Fortran's does */
};

enum { TRIGA_MOST_AXES = 15 };

/* Element [i, j] lies i * strides[0] + j * strides[1] bytes after `data`. */
typedef struct {
    void *data;
    void *buffer; /* null; or an OpenCL buffer, and then `data` is an offset into it */
    int32_t type, ndim;
    int64_t shape[TRIGA_MOST_AXES], strides[TRIGA_MOST_AXES];
} triga_array;

static inline triga_array triga_packed(const void *data, int type, int64_t size, int ndim,
                                       const int64_t *shape) {
    triga_array array = {(void *)(uintptr_t)data, 0, type, ndim, {0}, {0}};
    for (int axis = ndim <= TRIGA_MOST_AXES ? ndim : 0; axis--; size *= shape[axis]) {
        array.shape[axis] = shape[axis];
        array.strides[axis] = size;
    }
    return array;
}

#define TRIGA_TYPES(X)                                                                          \
    X(bool, TRIGA_BOOL) X(signed char, TRIGA_INT8) X(short, TRIGA_INT16) X(int, TRIGA_INT32)    \
    X(long, TRIGA_INT64) X(long long, TRIGA_INT64) X(unsigned char, TRIGA_UINT8)                \
    X(unsigned short, TRIGA_UINT16) X(unsigned, TRIGA_UINT32) X(unsigned long, TRIGA_UINT64)    \
    X(unsigned long long, TRIGA_UINT64) X(float, TRIGA_FLOAT32) X(double, TRIGA_FLOAT64)        \
    X(float _Complex, TRIGA_COMPLEX64) X(double _Complex, TRIGA_COMPLEX128)

/* TRIGA_ARRAY(p, ny, nx) has p[0] to p[ny * nx - 1] in C's order. TRIGA_ELEMENT(p) has no axes. */
#ifdef __cplusplus
#include <complex>
#define TRIGA_CASE(type, code) inline int triga_type(const type *) { return code; }
TRIGA_TYPES(TRIGA_CASE)
TRIGA_CASE(std::complex<float>, TRIGA_COMPLEX64) TRIGA_CASE(std::complex<double>, TRIGA_COMPLEX128)
template <class T, class... Lengths> triga_array triga_of(const T *data, Lengths... lengths) {
    const int64_t shape[] = {static_cast<int64_t>(lengths)..., 0};
    return triga_packed(data, triga_type(data), sizeof *data, sizeof...(lengths), shape);
}
#define TRIGA_ARRAY(...) triga_of(__VA_ARGS__)
#define TRIGA_ELEMENT(p) triga_of(p)
#else
#define TRIGA_CASE(type, code) , type: code
#define TRIGA_TYPE(p) _Generic(*(p) TRIGA_TYPES(TRIGA_CASE))
#define TRIGA_ARRAY(p, ...)                                                                     \
    triga_packed(p, TRIGA_TYPE(p), sizeof *(p), sizeof (int64_t[]){__VA_ARGS__} / 8,            \
                 (int64_t[]){__VA_ARGS__})
#define TRIGA_ELEMENT(p) triga_packed(p, TRIGA_TYPE(p), sizeof *(p), 0, 0)
#endif
#endif
