/* The start of every kernel. It includes no header, as that would double the time of a build. */

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef __INT64_TYPE__ i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef __UINT64_TYPE__ u64;
typedef float f32;
typedef double f64;
typedef float _Complex c64;
typedef double _Complex c128;

#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#define LOWEST (-__INT64_MAX__ - 1)
#define WORDS (i64[])
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

/* The loader fills these in. core/kernel_runtime.pyx says what they do. */
int (*gc_call)(void *frame, i64 function, i64 count, i64 *words, i64 first, i64 results);
int (*gc_read_scalar)(void *frame, i64 place, i64 code, i64 type, void *out);
int (*gc_read_array)(void *frame, i64 place, i64 type, i64 ndim, i64 layout, i64 *out);
void *(*gc_allocate)(void *frame, i64 place, i64 type, i64 ndim, i64 *layout, i64 zeroed);
void *(*gc_reserve)(void *frame, i64 place, i64 size);
void (*gc_move)(void *frame, i64 target, i64 source);
void (*gc_copy)(void *target, void *source, i64 item, i64 ndim, i64 *axes);
i64 (*gc_count)(void *mask, i64 size);
void (*gc_copy_masked)(void *whole, void *packed, void *mask, i64 size, i64 count, i64 item,
                       i64 unpacks);
void (*gc_share)(void (*nest)(void *, i64, i64), void *arguments, i64 size, i64 parts);

/* One of NumPy's inner loops, which the loader fills in too. */
typedef struct {
    void (*run)(void **operands, i64 *sizes, i64 *strides, void *data);
    void *data;
} Loop;

INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 most(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 from_end(i64 index, i64 size) { return index < 0 ? index + size : index; }

/* The same for an index that is checked next. The usual case then takes one comparison in all. */
INLINE i64 item_from_end(i64 index, i64 size) {
    if (RARELY((u64)index >= size && index < 0)) __asm__("" : "=r"(index) : "0"(index + size));
    return index;
}

/* These round down, as Python does. A divisor of 0 gives 0, as it does in NumPy. */
INLINE i64 quotient(i64 a, i64 b) {
    if (RARELY(b == 0 || b == -1)) return a * b;
    return a / b - (a % b != 0 && (a ^ b) < 0);
}

INLINE i64 modulo(i64 a, i64 b) {
    if (RARELY(b == 0 || b == -1)) return 0;
    i64 rest = a % b;
    return rest != 0 && (rest ^ b) < 0 ? rest + b : rest;
}

INLINE i64 range_length(i64 start, i64 stop, i64 step) {
    if (step > 0) return start < stop ? ((u64)stop - start - 1) / step + 1 : 0;
    return start > stop ? ((u64)start - stop - 1) / -(u64)step + 1 : 0;
}

INLINE u64 integer_power(u64 base, u64 exponent) {
    u64 result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

/* Integers in the order of the floats, so that their extremes vectorise. A NaN wins. */
#define RANKS(real, integer, highest)                                                             \
    INLINE integer rank_of_##real(real x, int is_max) {                                           \
        integer bits = ((union { real x; integer bits; }){x}).bits;                               \
        return x != x ? (is_max ? highest : ~highest) : bits < 0 ? bits ^ highest : bits;         \
    }                                                                                             \
    INLINE real real##_of_rank(integer rank) {                                                    \
        real x = ((union { integer bits; real x; }){rank < 0 ? rank ^ highest : rank}).x;         \
        return x != x ? __builtin_nan("") : x;                                                    \
    }
RANKS(f32, i32, __INT32_MAX__)
RANKS(f64, i64, __INT64_MAX__)

/* The bin of an item that lies within the edges. The estimate can be off by one. */
INLINE i64 bin_of(f64 item, f64 *edges, i64 bins, f64 scale) {
    i64 bin = least((item - edges[0]) * scale, bins - 1);
    if (RARELY(item < edges[bin])) return bin - 1;
    return RARELY(item >= edges[bin + 1] && bin + 1 < bins) ? bin + 1 : bin;
}

/* Unlike C's product, these do nothing about infinities. NumPy's loops may fuse the operations. */
#define PRODUCTS(complex, fma)                                                                    \
    INLINE complex product_##complex(complex a, complex b) {                                      \
        return __builtin_complex(__real__ a * __real__ b - __imag__ a * __imag__ b,               \
                                 __real__ a * __imag__ b + __imag__ a * __real__ b);              \
    }                                                                                             \
    INLINE complex fused_product_##complex(complex a, complex b) {                                \
        return __builtin_complex(fma(__real__ a, __real__ b, -(__imag__ a * __imag__ b)),         \
                                 fma(__real__ a, __imag__ b, __imag__ a * __real__ b));           \
    }
PRODUCTS(c64, __builtin_fmaf)
PRODUCTS(c128, __builtin_fma)

/* The quotient of Python's complex numbers, which rounds differently from NumPy's. */
INLINE c128 complex_quotient(c128 a, c128 b) {
    f64 x = __real__ a, y = __imag__ a, u = __real__ b, v = __imag__ b;
    if (__builtin_fabs(u) >= __builtin_fabs(v)) {
        f64 ratio = v / u, scale = u + v * ratio;
        return __builtin_complex((x + y * ratio) / scale, (y - x * ratio) / scale);
    }
    f64 ratio = u / v, scale = u * ratio + v;
    return __builtin_complex((x * ratio + y) / scale, (y * ratio - x) / scale);
}

/* A scalar's `x ** 2` and `x ** 0.5` are the C library's `pow`, which is slow and is off by up to
   0.513 units in the last place for such results. So it agrees with the quick result unless that
   is nearly a tie. */
double pow(double, double), hypot(double, double);
float powf(float, float), hypotf(float, float);

INLINE int is_far_from_tie(f64 rounded, f64 error) {
    return rounded > 1e-19 && rounded < 1e19 && rounded + 1.03125 * error == rounded;
}

INLINE f64 pow_two(f64 x) {
    f64 square = x * x;
    return RARELY(!is_far_from_tie(square, __builtin_fma(x, x, -square))) ? pow(x, 2) : square;
}

INLINE f64 pow_half(f64 x) {
    f64 root = __builtin_sqrt(x), error = __builtin_fma(-root, root, x) / (2 * root);
    return RARELY(!is_far_from_tie(root, error)) ? pow(x, 0.5) : root;
}
