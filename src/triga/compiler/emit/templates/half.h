// Conversions of float16 for GCC and Clang. An `f16` is only its bits, since not every compiler has
// the type. Assembly serves both compilers, whose built-ins differ.

// @ from_half
INLINE f32 $NAME(f16 h) {
    union { u32 bits; f32 value; } x = {h};
#if defined __F16C__
    __asm__("vcvtph2ps %0, %0" : "+x"(x.value));
#elif defined __aarch64__
    __asm__("fcvt %s0, %h0" : "+w"(x.value));
#else
    u32 size = h & 0x7fff;
    if (size < 0x400) x.value = size * 0x1p-24f;
    else x.bits = (size << 13) + (size < 0x7c00 ? 112u << 23 : 224u << 23);
    x.bits |= (u32)(h & 0x8000) << 16;
#endif
    return x.value;
}

// @ to_half
INLINE f16 $NAME(f32 value) {
    union { f32 value; u32 bits; } x = {value};
#if defined __F16C__
    __asm__("vcvtps2ph $$0, %0, %0" : "+x"(x.value));
    return x.bits;
#elif defined __aarch64__
    __asm__("fcvt %h0, %s0" : "+w"(x.value));
    return x.bits;
#else
    u32 sign = x.bits >> 16 & 0x8000, size = x.bits &= 0x7fffffff;
    if (size >= 143u << 23) return sign | (size > 255u << 23 ? 0x7e00 : 0x7c00);
    if (size >= 113u << 23) return sign | (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    x.value += 0.5f;  // whose last place is that of a subnormal float16
    return sign | (x.bits & 0x7ff);
#endif
}

// @ vfrom_half
// Four of them fill only half a register, which not every compiler will hand to assembly.
INLINE f32v $NAME(f16v h) {
    f32v x;
#if defined __F16C__ && $W > 4
    __asm__("vcvtph2ps %1, %0" : "=v"(x) : "v"(h));
#elif defined __F16C__ && $W == 4
    union { f16v lanes; f64 packed; } both = {h};
    __asm__("vcvtph2ps %1, %0" : "=x"(x) : "x"(both.packed));
#elif defined __aarch64__ && $W == 4
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(x) : "w"(h));
#else
    x = (f32v){<@from_half(f32)(h[#])>};
#endif
    return x;
}

// @ vto_half
INLINE f16v $NAME(f32v x) {
    f16v h;
#if defined __F16C__ && $W > 4
    __asm__("vcvtps2ph $$0, %1, %0" : "=v"(h) : "v"(x));
#elif defined __F16C__ && $W == 4
    union { f64 packed; f16v lanes; } both;
    __asm__("vcvtps2ph $$0, %1, %0" : "=x"(both.packed) : "x"(x));
    h = both.lanes;
#elif defined __aarch64__ && $W == 4
    __asm__("fcvtn %0.4h, %1.4s" : "=w"(h) : "w"(x));
#else
    h = (f16v){<@to_half(f16)(x[#])>};
#endif
    return h;
}
