/* What a C kernel needs to use Radiance's Muon cores. */
#ifndef MUON_H
#define MUON_H

#ifndef MUON_CONVERGENT
#error "use npu cc, or compile with -Xclang -fconvergent-functions -DMUON_CONVERGENT"
#endif

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Names that end in an underscore are this file's own. */
/* With `nodebug`, a fault names the caller's line. */
#define MUON_INLINE_ static inline __attribute__((always_inline, nodebug, unused))
#define MUON_QUOTE_(text) #text
#define MUON_TEXT_(text) MUON_QUOTE_(text)
#define MUON_PASTE_(a, b) a##b
#define MUON_NAME_(a, b) MUON_PASTE_(a, b)
#define MUON_FRESH_ MUON_NAME_(muon_local_, __COUNTER__)
#define MUON_SECTION_(name) __attribute__((section(name "." MUON_TEXT_(__COUNTER__))))
#ifdef __cplusplus
#define MUON_C_ extern "C"
#else
#define MUON_C_
#endif
#define MUON_KERNEL_(lanes, warps) \
    MUON_C_ __attribute__((used)) MUON_SECTION_(".text.muon.kernel." #lanes "." MUON_TEXT_(warps))
#define MUON_CSR_(number) \
    __extension__({ uint32_t value_; __asm__("csrr %0, " #number : "=r"(value_)); value_; })

/* Kernels. `warps`, a plain number, is the size of a workgroup. */

#define MUON_LANES 16

/* Each warp runs the function on all its lanes. */
#define MUON_KERNEL(warps) MUON_KERNEL_(16, warps)
/* Each warp runs the function on one lane. */
#define MUON_SCALAR_KERNEL(warps) MUON_KERNEL_(1, warps)

/* Lets a kernel use all cores of a chip, whose caches lose one of two cores' stores to a 64-byte line.
 * It comes behind the kernel. Cut the grid into runs of that many workgroups, with dimension 0 changing
 * fastest: no two runs may write to the same line if every buffer starts on one. */
#define MUON_OWNS_LINES(kernel, workgroups) \
    MUON_C_ const uint32_t muon_owns_lines_##kernel = (workgroups) + 0 * sizeof(&kernel)

/* Where the code is running. A dimension is 0, 1 or 2. */

/* Each warp has one at `tp`. The linker knows the last four fields. */
struct muon_group_ {
    uint32_t id[3], count[3], warp, warps, barrier, shared_memory, lanes, stack_bytes, must_fence;
};
#define MUON_GROUP_(field)                                                                     \
    __extension__({                                                                            \
        uint32_t value_;                                                                       \
        __asm__("lw %0, %1(tp)" : "=r"(value_) : "i"(offsetof(struct muon_group_, field)));    \
        value_;                                                                                \
    })
#define MUON_ALONG_(field, dimension) \
    (dimension == 0 ? MUON_GROUP_(field[0]) : dimension == 1 ? MUON_GROUP_(field[1]) : MUON_GROUP_(field[2]))

MUON_INLINE_ uint32_t muon_lane_id(void) { return MUON_CSR_(0xcc0); }
/* Within the workgroup. */
MUON_INLINE_ uint32_t muon_warp_id(void) { return MUON_GROUP_(warp); }
MUON_INLINE_ uint32_t muon_warp_count(void) { return MUON_GROUP_(warps); }
MUON_INLINE_ uint32_t muon_workgroup_id(int dimension) { return MUON_ALONG_(id, dimension); }
MUON_INLINE_ uint32_t muon_workgroup_count(int dimension) { return MUON_ALONG_(count, dimension); }

/* A bit for each lane that is running this. */
MUON_INLINE_ uint32_t muon_active_lanes(void) {
    uint32_t mask;
    __asm__ volatile("csrr %0, 0xcc4" : "=r"(mask));
    return mask;
}

/* Other names for plain C. */

#define MUON_IF(condition) if (condition)
#define MUON_WHILE(condition) while (condition)
#define muon_shared_load(pointer) (*(const volatile __typeof__(*(pointer)) *)(pointer))
#define muon_shared_store(pointer, value) ((void)(*(volatile __typeof__(*(pointer)) *)(pointer) = (value)))
/* It evaluates both `a` and `b`. */
#define muon_select(condition, a, b) MUON_SELECT_(condition, a, b, MUON_FRESH_, MUON_FRESH_)
#define MUON_SELECT_(condition, first, second, a, b) \
    __extension__({                                  \
        __auto_type a = (first);                     \
        __auto_type b = (second);                    \
        (condition) ? a : b;                         \
    })

/* Synchronisation. */

MUON_INLINE_ void muon_fence_shared_(void) {
    __asm__ volatile(".insn r 0x5b, 2, 0, zero, zero, zero" : : : "memory");
}

MUON_INLINE_ void muon_barrier_(uint32_t barrier, uint32_t warps) {
    muon_fence_shared_();
    __asm__ volatile(".insn r 0x5b, 1, 0, zero, %0, %1" : : "r"(barrier), "r"(warps) : "memory");
}

/* Waits for the workgroup's other warps, and for what they wrote to shared memory. It is a fault if only
 * some of a warp's lanes reach it. */
MUON_INLINE_ void muon_barrier(void) { muon_barrier_(MUON_GROUP_(barrier), MUON_GROUP_(warps)); }

/* Flushes the core's data cache. A workgroup of over 8 warps spans two cores, so global data that
 * passes between its warps needs this on both sides of a barrier. */
MUON_INLINE_ void muon_fence(void) { __asm__ volatile("fence" : : : "memory"); }

/* Declares a variable in shared memory. Each workgroup has its own copy, with unspecified contents.
 * With `used`, the compiler does not take one lane's accesses for all that there are, and with
 * `retain` it gives each variable a section. */
#define MUON_SHARED static __attribute__((used, retain, loader_uninitialized, section(".bss.muon.shared.0")))
/* Unless a variable with a value is in that section too, clang takes all of them for constants. */
static __attribute__((unused, section(".bss.muon.shared.0"))) char muon_writable_ = 0;

/* bfloat16, in the cores' own instructions. They round to nearest, ties to even. */

typedef struct {
    uint16_t bits;
} muon_bf16;

#define MUON_BF16_(instruction, ...) \
    __extension__({ uint32_t r_; __asm__(".insn " instruction : "=r"(r_) : __VA_ARGS__); (muon_bf16){(uint16_t)r_}; })
#define MUON_BF16_BINARY_(name, function7)                                           \
    MUON_INLINE_ muon_bf16 muon_bf16_##name(muon_bf16 a, muon_bf16 b) {              \
        return MUON_BF16_("r 0x53, 0, " #function7 ", %0, %1, %2", "r"(a.bits), "r"(b.bits)); \
    }

/* muon_bf16_add(a, b), and so on. */
MUON_BF16_BINARY_(add, 0x02)
MUON_BF16_BINARY_(sub, 0x06)
MUON_BF16_BINARY_(mul, 0x0a)
MUON_BF16_BINARY_(div, 0x0e)

/* a * b + c, rounded once. */
MUON_INLINE_ muon_bf16 muon_bf16_fma(muon_bf16 a, muon_bf16 b, muon_bf16 c) {
    return MUON_BF16_("r4 0x43, 0, 2, %0, %1, %2, %3", "r"(a.bits), "r"(b.bits), "r"(c.bits));
}

MUON_INLINE_ muon_bf16 muon_bf16_exp(muon_bf16 a) {
    return MUON_BF16_("r 0x5b, 3, 0, %0, %1, zero", "r"(a.bits));
}

/* These two avoid the cores' conversions, which Radiance's simulator gets wrong. */
MUON_INLINE_ muon_bf16 muon_bf16_from_float(float value) {
    union { float value; uint32_t bits; } both = {value};
    uint32_t bits = both.bits, rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return __extension__(muon_bf16){(uint16_t)(bits << 1 > 0xff000000u ? 0x7fc0 : rounded)};
}

MUON_INLINE_ float muon_bf16_to_float(muon_bf16 value) {
    union { uint32_t bits; float value; } both = {(uint32_t)value.bits << 16};
    return both.value;
}

/* These need no other header. */

MUON_C_ void *memcpy(void *__restrict target, const void *__restrict source, size_t size);
MUON_C_ void *memmove(void *target, const void *source, size_t size);
MUON_C_ void *memset(void *target, int byte, size_t size);
MUON_C_ int memcmp(const void *a, const void *b, size_t size);
MUON_C_ size_t strlen(const char *text);
/* Each active lane prints, and the host shows it. They give a negative number if the message is lost,
 * but never its length. */
MUON_C_ int printf(const char *__restrict format, ...) __attribute__((format(printf, 1, 2)));
MUON_C_ int puts(const char *text);
MUON_C_ int putchar(int letter);
/* Stops the dispatch with a failing verdict. */
MUON_C_ void abort(void) __attribute__((noreturn, nomerge));

#endif
