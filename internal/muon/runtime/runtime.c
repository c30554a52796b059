/* What the linker adds to every program, as one object. Unused functions are dropped. */

#include "muon.h"

/* Each function that is written in assembly gets a section, as the compiler's do. */
#define ASSEMBLY(name, body)                                                         \
    __asm__(".pushsection .text." #name ",\"ax\",@progbits\n.p2align 2\n"           \
            ".globl " #name "\n.type " #name ",@function\n" #name ":\n" body "\n"   \
            ".size " #name ", . - " #name "\n.popsection")

#define SET_LANES(mask) ".insn r 0x0b, 0, 0, zero, " #mask ", zero\n"

/* Begins the definition of a routine that the compiler calls.
 *
 * The body branches on its arguments, which the lanes of a warp cannot do. So the routine itself is
 * a loop that runs the body for one lane at a time; the others keep their registers meanwhile. */
#define HELPER(result, name, parameters)  \
    ASSEMBLY(name,                        \
             "csrr t0, 0xcc4\n"           \
             "addi t1, t0, -1\n"          \
             "and t1, t1, t0\n"           \
             "bnez t1, 1f\n"              \
             "tail " #name "_one_lane\n"  \
             "1: addi sp, sp, -16\n"      \
             "sw ra, 0(sp)\n"             \
             "sw s0, 4(sp)\n"             \
             "sw t0, 8(sp)\n"             \
             "mv s0, t0\n"                \
             "2: neg t0, s0\n"            \
             "and t0, t0, s0\n"           \
             "xor s0, s0, t0\n"           \
             SET_LANES(t0)                \
             "call " #name "_one_lane\n"  \
             "lw t0, 8(sp)\n"             \
             SET_LANES(t0)                \
             "bnez s0, 2b\n"              \
             "lw ra, 0(sp)\n"             \
             "lw s0, 4(sp)\n"             \
             "addi sp, sp, 16\n"          \
             "ret");                      \
    __attribute__((used)) static result name##_one_lane parameters

#include "float.c"
#include "integer.c"
#include "math.c"
#include "memory.c"
#include "start.c"

#include "mmt4d.c"
#include "print.c"

/* Lets a test tell whether the object was built from these files. */
const uint32_t muon_source_digest = SOURCE_DIGEST;
