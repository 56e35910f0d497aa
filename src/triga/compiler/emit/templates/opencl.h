// Templates for OpenCL C 1.2.

// @ header
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
typedef bool flag;
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
typedef u16 f16; typedef float f32;
#define INLINE static inline
#define GLOBAL __global
#define SELDOM(x) (x)
// On NVIDIA's devices `mem_fence` reaches no further than the group.
#ifdef __NV_CL_C_VERSION
#define device_fence() asm volatile("membar.gl;" ::: "memory")
#else
#define device_fence() mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif

// @ wrapping | i16
// NVIDIA's assembler takes a negated short to be still in range, and -32768 is not.
INLINE i16 $NAME(i16 a, i16 b) {
    u32 x = (u32)a $SIGN (u32)b;
#ifdef __NV_CL_C_VERSION
    asm("" : "+r"(x));
#endif
    return (i16)x;
}

// @ from_half
// Pointers to `half` need no extension. Without the union, PoCL's optimiser takes it that such a
// pointer never meets a `ushort`, and reorders the two accesses.
INLINE f32 $NAME(f16 bits) {
    union { f16 bits; u8 bytes[2]; } h = {bits};
    return vload_half(0, (const half *)h.bytes);
}

// @ to_half
INLINE f16 $NAME(f32 x) {
    union { f16 bits; u8 bytes[2]; } h;
    vstore_half_rte(x, 0, (half *)h.bytes);
    return h.bits;
}

// @ popcount
INLINE $T $NAME($T x) { return popcount(x); }

// @ atomic | integer size4 add/and/or/xor/minimum/maximum
INLINE $T $NAME(${SPACE}$T *p, $T b) { return atomic_$OP(p, b); }

// @ atomic | integer size4 exchange
INLINE $T $NAME(${SPACE}$T *p, $T b) { return atomic_xchg(p, b); }

// @ atomic | integer size8 add
INLINE $T $NAME(${SPACE}$T *p, $T b) { return atom_add(p, b); }

// @ compare_swap | size4
INLINE $T $NAME(${SPACE}$T *p, $T expected, $T desired) { return atomic_cmpxchg(p, expected, desired); }

// @ compare_swap | size8
INLINE $T $NAME(${SPACE}$T *p, $T expected, $T desired) { return atom_cmpxchg(p, expected, desired); }
