// Templates for CUDA C, as NVRTC takes it: with no headers.

// @ header
typedef bool flag;
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64; typedef u16 f16; typedef float f32; typedef double f64;
#define INLINE static __device__ __forceinline__
#define GLOBAL
#define SELDOM(x) __builtin_expect(!!(x), 0)

// @ wrapping | i16
// NVIDIA's assembler takes a negated short to be still in range, and -32768 is not.
INLINE i16 $NAME(i16 a, i16 b) { u32 x = (u32)a $SIGN (u32)b; asm("" : "+r"(x)); return (i16)x; }

// @ popcount | size1/size2/size4
INLINE $T $NAME($T x) { return ($T)__popc(($U)x); }

// @ popcount
INLINE $T $NAME($T x) { return ($T)__popcll(($U)x); }

// @ from_half
INLINE f32 $NAME(f16 h) { f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x; }

// @ to_half
INLINE f16 $NAME(f32 x) { f16 h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h; }

// @ shuffle
INLINE $T $NAME($T x, i64 lane) { return __shfl_sync(~0u, x, (int)lane); }

// @ match
INLINE u32 $NAME($T x) { return __match_any_sync(~0u, x); }

// @ agree
// The lanes that have one bit as this one has it. Written in C, it takes two instructions more.
INLINE u32 $NAME(u32 x, u32 bit) {
    u32 lanes;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1;"
                 " @!p not.b32 %0, %0; }" : "=r"(lanes) : "r"(x & bit));
    return lanes;
}

// @ ballot
INLINE u32 $NAME(flag x) { return __ballot_sync(~0u, x); }

// @ atomic | f64 add
INLINE $T $NAME($T *p, $T b) { return atomicAdd(p, b); }

// @ atomic | f32 add
// The instruction flushes subnormals to zero, so tiny terms take the slow way.
INLINE $T $NAME($T *p, $T b) {
    if (!(fabsf(b) < 0x1p-100f)) return atomicAdd(p, b);
    for (u32 old = *(volatile u32 *)p;;) {
        u32 next = __float_as_uint(__uint_as_float(old) + b);
        u32 seen = next == old ? old : atomicCAS((u32 *)p, old, next);
        if (seen == old) return __uint_as_float(old);
        old = seen;
    }
}

// @ atomic | integer size4/size8 add/and/or/xor/exchange
INLINE $T $NAME($T *p, $T b) { return ($T)atomic$CAPITAL(($U *)p, ($U)b); }

// @ atomic | integer size4/size8 minimum/maximum
INLINE $T $NAME($T *p, $T b) { return atomic$CAPITAL(p, b); }

// @ compare_swap | size4/size8
INLINE $T $NAME($T *p, $T expected, $T desired) { return atomicCAS(p, expected, desired); }
