// Vector templates for AVX2 and AVX-512. Where GCC and Clang name a built-in differently, one line
// of assembly serves both, and every width.

// @ masks | avx512
// One bit for each lane, in the registers that are made for it.
typedef u$W mask;
#define WIDEN(m) ((${T}v)__builtin_ia32_cvtmask2${LETTER}512(m))
#define NARROW(lanes) __builtin_ia32_cvt${LETTER}2mask512(lanes)
#define EVERY(on) ((mask)-(int)(on))

// @ lanes_on | avx512
INLINE u32 $NAME(mask m) { return m; }

// @ compare | avx512 float
INLINE mask $NAME(${T}v a, ${T}v b) { mask m; __asm__("vcmp$PREDICATE$P %2, %1, %0" : "=k"(m) : "v"(a), "v"(b)); return m; }

// @ compare | avx512
INLINE mask $NAME(${T}v a, ${T}v b) { mask m; __asm__("vpcmp$PREDICATE$UNSIGNED$LETTER %2, %1, %0" : "=k"(m) : "v"(a), "v"(b)); return m; }

// @ select | avx512
INLINE ${T}v $NAME(mask m, ${T}v a, ${T}v b) {
    ${T}v x;
    __asm__("vpblendm$LETTER %1, %2, %0%{%3%}" : "=v"(x) : "v"(a), "v"(b), "Yk"(m));
    return x;
}

// @ lanes_on | avx2
INLINE u32 $NAME(mask m) { return __builtin_ia32_movmsk${P}256((f${BITS}v)m); }

// @ vmax | avx512/avx2 float
INLINE ${T}v $NAME(${T}v a, ${T}v b) { ${T}v x; __asm__("vmax$P %1, %2, %0" : "=v"(x) : "v"(a), "v"(b)); return x; }

// @ vmin | avx512/avx2 float
INLINE ${T}v $NAME(${T}v a, ${T}v b) { ${T}v x; __asm__("vmin$P %1, %2, %0" : "=v"(x) : "v"(a), "v"(b)); return x; }

// @ vfma | avx512 bytes64
INLINE ${T}v $NAME(${T}v a, ${T}v b, ${T}v c) {
#if __has_builtin(__builtin_elementwise_fma)
    return __builtin_elementwise_fma(a, b, c);
#else
    return __builtin_ia32_vfmadd${P}512_mask(a, b, c, -1, 4);
#endif
}

// @ vfma | avx512/avx2
INLINE ${T}v $NAME(${T}v a, ${T}v b, ${T}v c) {
#if __has_builtin(__builtin_elementwise_fma)
    return __builtin_elementwise_fma(a, b, c);
#elif $WIDTH == 256
    return __builtin_ia32_vfmadd${P}256(a, b, c);
#else
    return __builtin_ia32_vfmadd$P(a, b, c);
#endif
}

// @ vfnma | avx512/avx2
// GCC gives a negation that several products share an instruction and a register of its own.
INLINE ${T}v $NAME(${T}v a, ${T}v b, ${T}v c) {
#if __has_builtin(__builtin_ia32_vfnmadd${P}512_mask) && $WIDTH == 512
    return __builtin_ia32_vfnmadd${P}512_mask(a, b, c, -1, 4);
#elif __has_builtin(__builtin_ia32_vfnmadd${P}256) && $WIDTH == 256
    return __builtin_ia32_vfnmadd${P}256(a, b, c);
#else
    return @vfma($T)(-a, b, c);
#endif
}

// @ vexact | avx512/avx2 sqrt
INLINE ${T}v $NAME(${T}v a) { ${T}v x; __asm__("vsqrt$P %1, %0" : "=v"(x) : "v"(a)); return x; }

// @ vexact | avx512
INLINE ${T}v $NAME(${T}v a) { ${T}v x; __asm__("vrndscale$P %2, %1, %0" : "=v"(x) : "v"(a), "i"($MODE)); return x; }

// @ vexact | avx2
INLINE ${T}v $NAME(${T}v a) { ${T}v x; __asm__("vround$P %2, %1, %0" : "=x"(x) : "x"(a), "i"($MODE)); return x; }

// @ vdouble | avx512/avx2
// GCC before 13 would convert each half by itself, and join them.
INLINE f64v $NAME(f32v a) { f64v x; __asm__("vcvtps2pd %1, %0" : "=v"(x) : "v"(a)); return x; }

// @ from_long | avx2
// AVX2 has no such instruction. Each half becomes the digits of a double, and only their sum rounds.
INLINE f64v $NAME(i64v a) {
    u64v high = (u64v)a >> 32 ^ 0x4530000080000000, low = ((u64v)a & 0xffffffff) | 0x4330000000000000;
    return ((f64v)high - (0x1p84 + 0x1p63 + 0x1p52)) + (f64v)low;
}

// @ to_long | avx2
// It has one for 32 bits, which gives their least value for whatever does not fit.
INLINE i64v $NAME(f64v a) {
    i64v x;
    __asm__("vpmovsxdq %1, %0" : "=x"(x) : "x"(__builtin_ia32_cvttpd2dq256(a)));
    return SELDOM(__builtin_ia32_movmskpd256((f64v)(x == -0x80000000LL))) ? CONVERT(a, i64v) : x;
}

// @ wide_product | avx512/avx2
INLINE u64v $NAME(u64v a, u64v b) { u64v x; __asm__("vpmuludq %1, %2, %0" : "=v"(x) : "v"(a), "v"(b)); return x; }

// @ load | avx512
INLINE ${T}v $NAME(const $T *p, mask m) {
    ${T}v x;
    __asm__("vmovdqu$BITS %1, %0%{%2%}%{z%}" : "=v"(x) : "m"(*(const ${T}u *)p), "Yk"(m));
    return x;
}

// @ store | avx512
INLINE void $NAME($T *p, ${T}v x, mask m) {
    __asm__("vmovdqu$BITS %1, %0%{%2%}" : "+m"(*(${T}u *)p) : "v"(x), "Yk"(m));
}

// @ stream | avx512/avx2
// A store that bypasses the cache does not read its line first.
INLINE void $NAME($T *p, ${T}v x, flag streaming) {
    if (streaming && (u64)p % sizeof x == 0) __asm__("vmovntps %1, %0" : "=m"(*(${T}u *)p) : "v"(x));
    else *(${T}u *)p = x;
}

// @ prefetch_here | avx512/avx2
// GCC would gather a long body's prefetches at its top, where they overflow the queue of misses.
#define $NAME(p, bytes) __asm__ volatile("prefetcht1 " #bytes "(%0)" :: "r"(p))

// @ end_streams | avx512/avx2
INLINE void $NAME(void) { __asm__ volatile("sfence" ::: "memory"); }

// @ load | avx2 size4/size8
INLINE ${T}v $NAME(const $T *p, mask m) {
    ${T}v x;
    __asm__("vmaskmov$P %1, %2, %0" : "=x"(x) : "m"(*(const ${T}u *)p), "x"(CONVERT(m, ${S}v)));
    return x;
}
