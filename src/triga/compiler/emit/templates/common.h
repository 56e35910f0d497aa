// Templates that all three dialects share.

// @ reinterpret
INLINE $T $NAME($FROM x) { union { $FROM from; $T to; } both; both.from = x; return both.to; }

// @ max
INLINE $T $NAME($T a, $T b) { return a < b ? b : a; }

// @ min
INLINE $T $NAME($T a, $T b) { return b < a ? b : a; }

// @ exact | log2
// A GPU's maths library misses exact values, as of log2(8), which programs often truncate.
INLINE $T $NAME($T a) { $T r = $CALL(a), n = rint(r); return ldexp(($T)1, (int)n) == a ? n : r; }

// @ exact | log10
INLINE $T $NAME($T a) {
    $T r = $CALL(a), n = rint(r), power = 1;
    if (!(fabs(r - n) < ($T)1e-4f && fabs(n) < 23)) return r;
    for (int k = 0; k < fabs(n); k++) power *= 10;
    return (n < 0 ? 1 / power : power) == a ? n : r;
}

// @ exact | cbrt
INLINE $T $NAME($T a) { $T r = $CALL(a), n = rint(r); return n * n * n == a ? n : r; }

// @ exact | hypot
INLINE $T $NAME($T a, $T b) {
    $T r = $CALL(a, b), n = rint(r);
    return n >= 1 && n * n == a * a + b * b ? n : r;
}

// @ exact | pow
INLINE $T $NAME($T a, $T b) {
    $T r = $CALL(a, b);
    return a == rint(a) && b == rint(b) && b >= 0 ? rint(r) : r;
}

// @ wrapping
INLINE $T $NAME($T a, $T b) { return ($T)(($WIDE)a $SIGN ($WIDE)b); }

// @ bundle
typedef struct __attribute__((aligned($BYTES))) { $T e[$COUNT]; } $NAME;

// @ claim
// Only the first error of a launch is recorded.
INLINE flag $NAME(GLOBAL u64 *status, u32 fault, i64 tag) {
    if (@compare_swap(u32 global)((GLOBAL u32 *)status, 0, fault + 1) != 0) return 0;
    status[1] = tag;
    return 1;
}

// @ compare_swap | size1/size2
// The hardware swaps no less than the aligned word around the element.
INLINE $T $NAME(${SPACE}$T *p, $T expected, $T desired) {
    u32 within = (u32)(u64)p & 3, shift = 8 * within;
    ${SPACE}u32 *word = (${SPACE}u32 *)((${SPACE}u8 *)p - within);
    for (u32 old = *(volatile ${SPACE}u32 *)word;;) {
        $T held = ($T)(old >> shift);
        if (held != expected) return held;
        u32 seen = @compare_swap(u32 $WHERE)(word, old, old ^ (u32)(held ^ desired) << shift);
        if (seen == old) return held;
        old = seen;
    }
}

// @ update_half
// An atomic's result, worked out in float32.
INLINE f16 $NAME(f16 held, f16 given) {
    f32 a = @from_half(f32)(held), b = @from_half(f32)(given);
    return @to_half(f16)($RESULT);
}

// @ atomic | cas
INLINE $T $NAME(${SPACE}$T *p, $T expected, $T desired) {
    union { $T value; $U bits; } old, next;
    old.value = expected;
    next.value = desired;
    old.bits = @compare_swap($U $WHERE)((${SPACE}$U *)p, old.bits, next.bits);
    return old.value;
}

// @ atomic
INLINE $T $NAME(${SPACE}$T *p, $T b) {
    union { $T value; $U bits; } old, next;
    for (old.bits = *(volatile ${SPACE}$U *)p;;) {
        $T a = old.value;
        next.value = $RESULT;
        if (next.bits == old.bits) return a;
        $U seen = @compare_swap($U $WHERE)((${SPACE}$U *)p, old.bits, next.bits);
        if (seen == old.bits) return a;
        old.bits = seen;
    }
}
