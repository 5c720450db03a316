/* Calling a C function whose signature is known only at run time.
 *
 * The System V convention for x86-64 fills the integer and the floating-point registers
 * independently, puts what is left on the stack in words of 8 bytes, and has the caller remove
 * them. So one call that fills every register, and passes too many words, suits every function. */
#ifndef GUARDCACHE_NATIVE_H
#define GUARDCACHE_NATIVE_H

#include <stdint.h>

#define GC_INTEGER_REGISTERS 6
#define GC_FLOAT_REGISTERS 8
#define GC_MAX_ARGUMENTS 1024 /* as in ctypes */

typedef union {
    uint64_t bits;
    double float64;
    float float32;
} gc_word;

/* It is returned in the two registers in which any function leaves its result. */
typedef struct {
    uint64_t integer;
    double floating;
} gc_result;

#if defined(__x86_64__) && defined(__LP64__) && !defined(__CYGWIN__)
#define GC_CALLS_DIRECTLY 1

#define GC_REGISTER_TYPES                                       \
    uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, \
    double, double, double, double, double, double, double, double
#define GC_REGISTERS(w)                                                                \
    w[0].bits, w[1].bits, w[2].bits, w[3].bits, w[4].bits, w[5].bits, w[6].float64,    \
    w[7].float64, w[8].float64, w[9].float64, w[10].float64, w[11].float64,            \
    w[12].float64, w[13].float64

/* A structure of more than two words is copied to the stack as it is. */
#define GC_CALL_IF_FITS(count)                                                                 \
    if (on_stack <= count) {                                                                   \
        typedef struct { gc_word words[count]; } stack;                                        \
        const stack *rest = (const stack *)&words[GC_INTEGER_REGISTERS + GC_FLOAT_REGISTERS];  \
        return ((gc_result(*)(GC_REGISTER_TYPES, stack))function)(GC_REGISTERS(words), *rest); \
    }

/* `words` holds the integer registers, the floating-point ones, and GC_MAX_ARGUMENTS more. */
static inline gc_result gc_call_c(uintptr_t function, const gc_word *words, int on_stack) {
    if (!on_stack) return ((gc_result(*)(GC_REGISTER_TYPES))function)(GC_REGISTERS(words));
    GC_CALL_IF_FITS(4)
    GC_CALL_IF_FITS(16)
    GC_CALL_IF_FITS(128)
    GC_CALL_IF_FITS(GC_MAX_ARGUMENTS)
    __builtin_unreachable();
}
#else
#define GC_CALLS_DIRECTLY 0
#define gc_call_c(function, words, on_stack) ((gc_result){0, 0})
#endif

#endif
