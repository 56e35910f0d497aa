// Vector templates for any machine that GCC or Clang knows. Nothing here touches memory for a lane
// that is off, and no mask that guards an access is ever empty.

// @ vectors
#define VECTOR(T) typedef T T##v __attribute__((vector_size(sizeof(T) * $W))); \
    typedef T##v T##u __attribute__((aligned(sizeof(T)), may_alias))
VECTOR(i8); VECTOR(i16); VECTOR(i32); VECTOR(i64); VECTOR(f16); VECTOR(f32);
VECTOR(u8); VECTOR(u16); VECTOR(u32); VECTOR(u64); VECTOR(f64);
#define CONVERT __builtin_convertvector
#define EACH_LANE(m) for (u32 rest = (m), l; rest && (l = __builtin_ctz(rest), 1); rest &= rest - 1)
#define UNROLLED _Pragma("GCC unroll 16")
#ifndef __has_builtin
#define __has_builtin(name) 0
#endif

// @ prefetch_for_reduction
// Zen's own prefetcher keeps up with a loop that does little but read, and asking costs it a tenth.
INLINE void $NAME(const void *address) {
#ifndef __SSE4A__
    __builtin_prefetch(address);
#endif
}

// @ stencil_prefetches
// Until Zen 4, a stencil that is in the caches is short of turns to load, and asking takes one.
#if defined __SSE4A__ && !defined __AVX512F__
#define $NAME(streaming) (streaming)
#else
#define $NAME(streaming) 1
#endif

// @ masks
// All bits are set in the lanes that are on.
typedef ${T}v mask;
#define WIDEN(m) (m)
#define NARROW(lanes) (lanes)
#define EVERY(on) ((mask){0} - ($T)(on))

// @ compare
INLINE mask $NAME(${T}v a, ${T}v b) { return NARROW(CONVERT(a $SIGN b, ${MASK}v)); }

// @ splat
INLINE ${T}v $NAME($T x) { return (${T}v){<x>}; }

// @ ramp
INLINE ${T}v $NAME($T first, $T step) { return @splat($T)(first) + (${T}v){<#>} * step; }

// @ gap
// a - b, held where adding a ramp cannot overflow 32 bits or change its sign wrongly.
INLINE i32 $NAME(i64 a, i64 b) {
    u64 size = a < b ? (u64)b - a : (u64)a - b;
    i32 held = size < 1 << 30 ? (i32)size : 1 << 30;
    return a < b ? -held : held;
}

// @ lanes_on
INLINE u32 $NAME(mask m) {
#if defined __SSE2__
    return __builtin_ia32_movmsk$P((f${BITS}v)m);
#else
    mask weighted = m & (mask){<1 << #>};
    u32 on = 0;
    for (int l = 0; l < $W; l++) on |= weighted[l];
    return on;
#endif
}

// @ select
INLINE ${T}v $NAME(mask m, ${T}v a, ${T}v b) {
    ${S}v on = CONVERT(WIDEN(m), ${S}v);
    return (${T}v)(((${S}v)a & on) | ((${S}v)b & ~on));
}

// @ vdouble
INLINE f64v $NAME(f32v a) { return CONVERT(a, f64v); }

// @ from_long
INLINE f64v $NAME(i64v a) { return CONVERT(a, f64v); }

// @ to_long
INLINE i64v $NAME(f64v a) { return CONVERT(a, i64v); }

// @ vmax
INLINE ${T}v $NAME(${T}v a, ${T}v b) { return @select($T)(@compare($T lt)(a, b), b, a); }

// @ vmin
INLINE ${T}v $NAME(${T}v a, ${T}v b) { return @select($T)(@compare($T lt)(b, a), b, a); }

// @ vabs
INLINE ${T}v $NAME(${T}v x) { return (${T}v)((${U}v)x & ($U)-1 >> 1); }

// @ vcopysign
INLINE ${T}v $NAME(${T}v x, ${T}v sign) {
    return (${T}v)((${U}v)@vabs($T)(x) | ((${U}v)sign & ~(($U)-1 >> 1)));
}

// @ vpopcount
INLINE ${T}v $NAME(${T}v given) {
    ${U}v x = (${U}v)given;
    x -= x >> 1 & ($U)0x5555555555555555;
    x = (x & ($U)0x3333333333333333) + (x >> 2 & ($U)0x3333333333333333);
    x = (x + (x >> 4)) & ($U)0x0f0f0f0f0f0f0f0f;
    return (${T}v)(x * ($U)0x0101010101010101 >> ($BITS - 8));
}

// @ vfma
INLINE ${T}v $NAME(${T}v a, ${T}v b, ${T}v c) {
#if __has_builtin(__builtin_elementwise_fma)
    return __builtin_elementwise_fma(a, b, c);
#elif defined __aarch64__ && $WIDTH == 128
    __asm__("fmla %0.$NEON, %1.$NEON, %2.$NEON" : "+w"(c) : "w"(a), "w"(b));
    return c;
#else
    return (${T}v){<__builtin_fma$F(a[#], b[#], c[#])>};
#endif
}

// @ vfnma
INLINE ${T}v $NAME(${T}v a, ${T}v b, ${T}v c) { return @vfma($T)(-a, b, c); }

// @ vexact
INLINE ${T}v $NAME(${T}v x) {
#if defined __aarch64__ && $WIDTH == 128
    __asm__("$ARM %0.$NEON, %0.$NEON" : "+w"(x));
    return x;
#else
    return (${T}v){<__builtin_$OP$F(x[#])>};
#endif
}

// @ in_register | vector
INLINE ${T}v $NAME($PARAMETERS) { @register($T) all = $CALL; return (${T}v){<all[#]>}; }

// @ vlibrary | binary
static ${T}v $NAME(${T}v a, ${T}v b) {
    for (int l = 0; l < $W; l++) a[l] = __builtin_$OP$F(a[l], b[l]);
    return a;
}

// @ vlibrary
static ${T}v $NAME(${T}v a) {
    for (int l = 0; l < $W; l++) a[l] = __builtin_$OP$F(a[l]);
    return a;
}

// @ wide_product
INLINE u64v $NAME(u64v a, u64v b) { return a * b; }

// @ vquot | size1/size2
// Vector units divide only floats, whose quotient truncates to the right integer at these sizes.
INLINE ${T}v $NAME(${T}v a, ${T}v b) {
    f32v exact = CONVERT(CONVERT(a, i32v), f32v) / CONVERT(CONVERT(b, i32v), f32v);
    return CONVERT(CONVERT(exact, i32v), ${T}v);
}

// @ vquot | size4
INLINE ${T}v $NAME(${T}v a, ${T}v b) { return CONVERT(CONVERT(a, f64v) / CONVERT(b, f64v), ${T}v); }

// @ vquot
INLINE ${T}v $NAME(${T}v a, ${T}v b) {
    if (@lanes_on()(@compare(u64 ne)((a | b) >> 32, (u64v){0}))) return a / b;
    return CONVERT(@vquot(u32)(CONVERT(a, u32v), CONVERT(b, u32v)), ${T}v);
}

// @ load
INLINE ${T}v $NAME(const $T *p, mask m) {
    u32 on = @lanes_on()(m);
    if (on == (1u << $W) - 1) return *(const ${T}u *)p;
    ${T}v x = {0};
    EACH_LANE(on) x[l] = p[l];
    return x;
}

// @ store
INLINE void $NAME($T *p, ${T}v x, mask m) {
    u32 on = @lanes_on()(m);
    if (on == (1u << $W) - 1) *(${T}u *)p = x;
    else EACH_LANE(on) p[l] = x[l];
}

// @ stream
INLINE void $NAME($T *p, ${T}v x, flag streaming) { *(${T}u *)p = x; }

// @ prefetch_here
#define $NAME(p, bytes) __builtin_prefetch((const char *)(p) + (bytes), 0, 2)

// @ end_streams
INLINE void $NAME(void) {}

// @ load_spaced
INLINE ${T}v $NAME(const $T *p, i64 step) { return (${T}v){<p[# * step]>}; }

// @ load_backwards
INLINE ${T}v $NAME(const $T *p) {
    ${T}v a = *(const ${T}u *)(p - ($W - 1));
    return (${T}v){<a[$W - 1 - #]>};
}

// @ load_evens
// The second load ends on the last element that is wanted.
INLINE ${T}v $NAME(const $T *p) {
    ${T}v a = *(const ${T}u *)p, b = *(const ${T}u *)(p + $W - 1);
    return (${T}v){<2 * # < $W ? a[2 * # % $W] : b[(2 * # + 1) % $W]>};
}

// @ store_pairs
INLINE void $NAME($T *p, ${T}v a, ${T}v b) {
    *(${T}u *)p = (${T}v){<# % 2 ? b[# / 2] : a[# / 2]>};
    *(${T}u *)(p + $W) = (${T}v){<# % 2 ? b[($W + #) / 2] : a[($W + #) / 2]>};
}

// @ gather
// A lane that is off reads what one that is on reads anyway.
INLINE ${T}v $NAME(const $T *p, i64v at, mask m) {
    u32 on = @lanes_on()(m);
    if (on != (1u << $W) - 1) at = @select(i64)(m, at, @splat(i64)(at[__builtin_ctz(on)]));
    return (${T}v){<p[at[#]]>};
}

// @ scatter
INLINE void $NAME($T *p, i64v at, ${T}v x, mask m) { EACH_LANE(@lanes_on()(m)) p[at[l]] = x[l]; }

// @ is_run
INLINE flag $NAME(i64v at, mask m) {
    return !@lanes_on()(m & @compare(i64 ne)(at, @ramp(i64)(at[0], 1)));
}
