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
#define MUON_KERNEL_(lanes, warps) \
    __attribute__((used)) MUON_SECTION_(".text.muon.kernel." #lanes "." MUON_TEXT_(warps))
#define MUON_CSR_(number) \
    __extension__({ uint32_t value_; __asm__("csrr %0, " #number : "=r"(value_)); value_; })

/* Kernels. `warps`, a plain number, is the size of a workgroup. */

#define MUON_LANES 16

/* Each warp runs the function on all its lanes, which must branch alike: see MUON_IF. */
#define MUON_KERNEL(warps) MUON_KERNEL_(16, warps)
/* Each warp runs the function on one lane, so any C will do. */
#define MUON_SCALAR_KERNEL(warps) MUON_KERNEL_(1, warps)

/* Where the code is running. A dimension is 0, 1 or 2. */

struct muon_group_ {
    uint32_t id[3], count[3], warp, warps, barrier;
};
#define MUON_GROUP_ ((const struct muon_group_ *)__builtin_thread_pointer())

MUON_INLINE_ uint32_t muon_lane_id(void) { return MUON_CSR_(0xcc0); }
/* Within the workgroup. */
MUON_INLINE_ uint32_t muon_warp_id(void) { return MUON_GROUP_->warp; }
MUON_INLINE_ uint32_t muon_warp_count(void) { return MUON_GROUP_->warps; }
MUON_INLINE_ uint32_t muon_workgroup_id(int dimension) { return MUON_GROUP_->id[dimension]; }
MUON_INLINE_ uint32_t muon_workgroup_count(int dimension) { return MUON_GROUP_->count[dimension]; }

/* A bit for each lane that is running this. */
MUON_INLINE_ uint32_t muon_active_lanes(void) {
    uint32_t mask;
    __asm__ volatile("csrr %0, 0xcc4" : "=r"(mask));
    return mask;
}

/* Divergence. Do not leave the body of one of these by break, continue, goto or return. */

/* Each gives its condition back, so that the compiler cannot move the branch in front of it. */
MUON_INLINE_ uint32_t muon_split_(uint32_t condition) {
    __asm__ volatile(".insn r 0x0b, 2, 0, zero, %0, zero" : "+r"(condition) : : "memory");
    return condition;
}

MUON_INLINE_ uint32_t muon_predicate_(uint32_t condition, uint32_t lanes) {
    __asm__ volatile(".insn r 0x0b, 5, 0, zero, %0, %1" : "+r"(condition) : "r"(lanes) : "memory");
    return condition;
}

MUON_INLINE_ void muon_join_(void) {
    __asm__ volatile(".insn r 0x0b, 3, 0, zero, zero, zero" : : : "memory");
}

/* Keeps the compiler from turning a short body into a choice, which it could make after the join. */
MUON_INLINE_ bool muon_anchor_(void) {
    __asm__ volatile("");
    return true;
}

#define MUON_IF_(condition, once)                           \
    for (bool once = true; once; once = false, muon_join_()) \
        if (muon_split_(!!(condition)) && muon_anchor_())

/* Lanes that left early resume at the loop's one exit, so it must not be copied. */
#define MUON_WHILE_(condition, lanes)     \
    _Pragma("clang loop unroll(disable)") \
    for (uint32_t lanes = muon_active_lanes(); muon_predicate_(!!(condition), lanes);)

/* An `if` on which lanes may disagree. It can have an `else`, and nests 8 deep. */
#define MUON_IF(condition) MUON_IF_(condition, MUON_FRESH_)
/* A `while` that lanes may leave at different times. */
#define MUON_WHILE(condition) MUON_WHILE_(condition, MUON_FRESH_)

/* A value, and the register that holds it. */
#define MUON_WORD_(type)                                                      \
    union {                                                                   \
        _Static_assert(sizeof(type) <= 4, "give a type of 32 bits or fewer"); \
        uint32_t word;                                                        \
        type value;                                                           \
    }
#define MUON_TO_WORD_(type, x) (((MUON_WORD_(type)){.value = (x)}).word)
#define MUON_FROM_WORD_(type, x) (((MUON_WORD_(type)){.word = (x)}).value)

MUON_INLINE_ uint32_t muon_select_(bool condition, uint32_t a, uint32_t b) {
    uint32_t mask = -(uint32_t)condition;
    __asm__("" : "+r"(mask));
    return (a & mask) | (b & ~mask);
}

#define MUON_SELECT_(condition, first, second, a, b)                                             \
    __extension__({                                                                              \
        __auto_type a = (first);                                                                 \
        __auto_type b = (second);                                                                \
        MUON_FROM_WORD_(__typeof__(1 ? a : b),                                                   \
                        muon_select_(condition, MUON_TO_WORD_(__typeof__(1 ? a : b), a),         \
                                     MUON_TO_WORD_(__typeof__(1 ? a : b), b)));                  \
    })

/* `condition ? a : b` with no branch. It evaluates both. */
#define muon_select(condition, a, b) MUON_SELECT_(condition, a, b, MUON_FRESH_, MUON_FRESH_)

/* Synchronisation. */

MUON_INLINE_ void muon_fence_shared_(void) {
    __asm__ volatile(".insn r 0x5b, 2, 0, zero, zero, zero" : : : "memory");
}

MUON_INLINE_ void muon_barrier_(uint32_t barrier, uint32_t warps) {
    muon_fence_shared_();
    __asm__ volatile(".insn r 0x5b, 1, 0, zero, %0, %1" : : "r"(barrier), "r"(warps) : "memory");
}

/* Waits for the workgroup's other warps, and for what they wrote to shared memory. All lanes of a
 * warp must reach it together. */
MUON_INLINE_ void muon_barrier(void) { muon_barrier_(MUON_GROUP_->barrier, MUON_GROUP_->warps); }

/* Flushes the core's data cache. Warps that share global memory need it on both sides of a barrier. */
MUON_INLINE_ void muon_fence(void) { __asm__ volatile("fence" : : : "memory"); }

/* Shared memory. */

/* Declares a variable of which each workgroup has its own copy, with unspecified contents. Only the
 * two macros below can reach it; a plain access faults. */
#define MUON_SHARED static MUON_SECTION_(".bss.muon.shared")

#define muon_shared_load(pointer) MUON_LOAD_(pointer, MUON_FRESH_)
#define muon_shared_store(pointer, value) MUON_STORE_(pointer, value, MUON_FRESH_)

#define MUON_POINTER_(pointer, p) \
    __auto_type p = (pointer);    \
    _Static_assert(_Alignof(__typeof__(*p)) >= sizeof *p, "shared memory takes aligned values of 1, 2 or 4 bytes")
#define MUON_LOAD_(pointer, p)                                                   \
    __extension__({                                                              \
        MUON_POINTER_(pointer, p);                                               \
        MUON_FROM_WORD_(__typeof__(*p), muon_load_(muon_shared_(p), sizeof *p)); \
    })
#define MUON_STORE_(pointer, value, p)                                                 \
    __extension__({                                                                    \
        MUON_POINTER_(pointer, p);                                                     \
        muon_store_(muon_shared_(p), sizeof *p, MUON_TO_WORD_(__typeof__(*p), value)); \
    })

MUON_INLINE_ uint32_t muon_shared_(const volatile void *pointer) {
    uint32_t start;
    __asm__("mv %0, gp" : "=r"(start));
    return start + (uintptr_t)pointer;
}

MUON_INLINE_ uint32_t muon_load_(uint32_t address, size_t size) {
    uint32_t word;
    if (size == 1)
        __asm__ volatile(".insn i 0x2b, 4, %0, 0(%1)" : "=r"(word) : "r"(address));
    else if (size == 2)
        __asm__ volatile(".insn i 0x2b, 5, %0, 0(%1)" : "=r"(word) : "r"(address));
    else
        __asm__ volatile(".insn i 0x2b, 2, %0, 0(%1)" : "=r"(word) : "r"(address));
    return word;
}

MUON_INLINE_ void muon_store_(uint32_t address, size_t size, uint32_t word) {
    if (size == 1)
        __asm__ volatile(".insn s 0x7b, 0, %0, 0(%1)" : : "r"(word), "r"(address));
    else if (size == 2)
        __asm__ volatile(".insn s 0x7b, 1, %0, 0(%1)" : : "r"(word), "r"(address));
    else
        __asm__ volatile(".insn s 0x7b, 2, %0, 0(%1)" : : "r"(word), "r"(address));
}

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
    uint32_t bits = MUON_TO_WORD_(float, value), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return (muon_bf16){(uint16_t)muon_select_(bits << 1 > 0xff000000u, 0x7fc0, rounded)};
}

MUON_INLINE_ float muon_bf16_to_float(muon_bf16 value) {
    return MUON_FROM_WORD_(float, (uint32_t)value.bits << 16);
}

/* All that there is of the C library. */

void *memcpy(void *restrict target, const void *restrict source, size_t size);
void *memmove(void *target, const void *source, size_t size);
void *memset(void *target, int byte, size_t size);
int memcmp(const void *a, const void *b, size_t size);
size_t strlen(const char *text);
/* Each active lane prints, and the host shows it. They give a negative number if the message is lost,
 * but never its length. */
int printf(const char *restrict format, ...) __attribute__((format(printf, 1, 2)));
int puts(const char *text);
int putchar(int letter);
/* Stops the dispatch with a failing verdict. */
_Noreturn void abort(void);

#endif
