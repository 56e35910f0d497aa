// Scalar templates for GCC and Clang.

// @ header
typedef _Bool flag;
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64; typedef u16 f16; typedef float f32; typedef double f64;
#define INLINE static inline __attribute__((always_inline))
#define GLOBAL
#define SELDOM(x) __builtin_expect(!!(x), 0)

// @ register
typedef $T $NAME __attribute__((vector_size($BYTES)));

// @ libmvec | native
@register($T) $SYMBOL($PARAMETERS) __attribute__((const));
#define $NAME $SYMBOL

// @ libmvec | mended
// A result within a few units of a number that ends in 16 zero bits comes from the scalar function.
@register($T) $SYMBOL($PARAMETERS) __attribute__((const));
INLINE @register($T) $NAME(@register($T) a) {
    union { @register($T) all; $U bits[sizeof a / sizeof a[0]]; } r = {$SYMBOL(a)};
    for (int l = 0; l < sizeof a / sizeof a[0]; l++)
        if (SELDOM((u16)(r.bits[l] + 8) <= 16)) r.all[l] = __builtin_$OP$F(a[l]);
    return r.all;
}

// @ in_register | scalar
INLINE $T $NAME($PARAMETERS) { return $CALL[0]; }

// @ popcount
INLINE $T $NAME($T x) { return ($T)__builtin_popcountll(($U)x); }

// @ atomic | local cas
INLINE $T $NAME($T *p, $T expected, $T desired) {
    $T a = *p;
    if (!__builtin_memcmp(&a, &expected, sizeof a)) *p = desired;
    return a;
}

// @ atomic | local
// One thread runs the whole group.
INLINE $T $NAME($T *p, $T b) { $T a = *p; *p = $RESULT; return a; }

// @ atomic | integer add/and/or/xor
INLINE $T $NAME($T *p, $T b) { return __atomic_fetch_$OP(p, b, __ATOMIC_RELAXED); }

// @ compare_swap
INLINE $T $NAME($T *p, $T expected, $T desired) {
    __atomic_compare_exchange_n(p, &expected, desired, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
}
