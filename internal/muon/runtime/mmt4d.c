/* IREE's micro-kernel for matrix products in tiles: out[m][n] += lhs[m][k] * rhs[n][k].
 *
 * IREE's code runs on lane 0 alone. For the tiles that its compiler chooses on this target, this
 * turns the other lanes on: each takes one of a tile's 4 depths and two of its 8 columns. */

/* From IREE's `flags`. */
enum mmt4d_type {
    F32_F32_F32 = 1,
    S8_S8_S32,
    F16_F16_F32,
    F16_F16_F16,
    BF16_BF16_F32,
    BF16_BF16_BF16,
    S16_S16_S32,
    S16_U4_S32,
    S16_S8_S32,
    S8_S4_S32,
};
#define MMT4D_TYPE_MASK 0xff
#define MMT4D_ACCUMULATES 0x100
#define MMT4D_ROUNDS_ONCE 0x400

#define TILE_COLUMNS 8
#define TILE_DEPTH 4
#define MOST_TILE_ROWS 8

/* Any tile, on one lane. */

enum element { IS_U4, IS_S4, IS_S8, IS_S16, IS_S32, IS_F16, IS_BF16, IS_F32 };

static const struct operand_types {
    uint8_t lhs, rhs, out;
} OPERAND_TYPES[] = {
    [F32_F32_F32] = {IS_F32, IS_F32, IS_F32},     [S8_S8_S32] = {IS_S8, IS_S8, IS_S32},
    [F16_F16_F32] = {IS_F16, IS_F16, IS_F32},     [F16_F16_F16] = {IS_F16, IS_F16, IS_F16},
    [BF16_BF16_F32] = {IS_BF16, IS_BF16, IS_F32}, [BF16_BF16_BF16] = {IS_BF16, IS_BF16, IS_BF16},
    [S16_S16_S32] = {IS_S16, IS_S16, IS_S32},     [S16_U4_S32] = {IS_S16, IS_U4, IS_S32},
    [S16_S8_S32] = {IS_S16, IS_S8, IS_S32},       [S8_S4_S32] = {IS_S8, IS_S4, IS_S32},
};

union single {
    uint32_t bits;
    float value;
};

static float as_float(uint32_t bits) { return (union single){bits}.value; }

/* The bits of a narrow float as those of a single; any other as they are. */
static uint32_t widen(uint32_t bits, enum element type) {
    if (type == IS_F16)
        return (uint32_t)pack(unpack(bits, F16), F32);
    return type == IS_BF16 ? bits << 16 : bits;
}

static uint32_t narrow(uint32_t bits, enum element type) {
    if (type == IS_F16)
        return (uint32_t)pack(unpack(bits, F32), F16);
    return type == IS_BF16 ? muon_bf16_from_float(as_float(bits)).bits : bits;
}

/* As a 32-bit integer, or as the bits of a single. */
static uint32_t element_at(const void *memory, uint32_t index, enum element type) {
    switch (type) {
    case IS_U4:
    case IS_S4: {
        uint32_t nibble = ((const uint8_t *)memory)[index / 2] >> index % 2 * 4 & 15;
        return type == IS_S4 ? (nibble ^ 8) - 8 : nibble;
    }
    case IS_S8:
        return (uint32_t)((const int8_t *)memory)[index];
    case IS_S16:
        return (uint32_t)((const int16_t *)memory)[index];
    case IS_F16:
    case IS_BF16:
        return widen(((const uint16_t *)memory)[index], type);
    default:
        return ((const uint32_t *)memory)[index];
    }
}

/* One tile of the output. The places count elements. */
struct tile {
    const void *lhs, *rhs;
    void *out;
    uint32_t lhs_at, rhs_at, out_at, steps, rows, columns, depth, flags;
};

static uint32_t dot_product(const struct tile *tile, uint32_t row, uint32_t column, uint32_t sum) {
    struct operand_types types = OPERAND_TYPES[tile->flags & MMT4D_TYPE_MASK];
    for (uint32_t step = 0; step < tile->steps; step++) {
        uint32_t lhs_at = tile->lhs_at + (step * tile->rows + row) * tile->depth;
        uint32_t rhs_at = tile->rhs_at + (step * tile->columns + column) * tile->depth;
        for (uint32_t k = 0; k < tile->depth; k++) {
            uint32_t a = element_at(tile->lhs, lhs_at + k, types.lhs);
            uint32_t b = element_at(tile->rhs, rhs_at + k, types.rhs);
            if (types.out == IS_S32) {
                sum += a * b;
                continue;
            }
            sum = (union single){.value = __builtin_fmaf(as_float(a), as_float(b), as_float(sum))}.bits;
            if (!(tile->flags & MMT4D_ROUNDS_ONCE))
                sum = widen(narrow(sum, types.out), types.out);
        }
    }
    return sum;
}

__attribute__((noinline)) static void multiply_on_one_lane(const struct tile *tile) {
    enum element type = OPERAND_TYPES[tile->flags & MMT4D_TYPE_MASK].out;
    for (uint32_t index = 0; index < tile->rows * tile->columns; index++) {
        uint32_t at = tile->out_at + index;
        uint32_t sum = tile->flags & MMT4D_ACCUMULATES ? element_at(tile->out, at, type) : 0;
        sum = dot_product(tile, index / tile->columns, index % tile->columns, sum);
        if (type == IS_F16 || type == IS_BF16)
            ((uint16_t *)tile->out)[at] = (uint16_t)narrow(sum, type);
        else
            ((uint32_t *)tile->out)[at] = sum;
    }
}

/* The usual tiles, on 16 lanes. The other 15 have no stack and no values, so this is assembly, and
 * they learn everything through shared memory. */

MUON_SHARED struct exchange {
    uint32_t lhs, rhs, out, steps, accumulates, unused[11];
    /* The four that make up an element of the tile lie side by side. */
    uint32_t partial_sums[MOST_TILE_ROWS * TILE_COLUMNS * TILE_DEPTH];
} exchange;

/* Each warp has a word here, in the start-up code's part of shared memory, for the address of that. */
#define MAILBOXES 64

#define STORE_SHARED(from, offset, base) ".insn s 0x7b, 2, " #from ", " offset "(" #base ")\n"
#define FENCE_SHARED ".insn r 0x5b, 2, 0, zero, zero, zero\n"

#define LOAD_ELEMENT(to, index, base)                           \
    ".if %[bytes] == 4\nlw " #to ", 4 * (" index ")(" #base ")\n"     \
    ".elseif %[bytes] == 2\nlh " #to ", 2 * (" index ")(" #base ")\n" \
    ".else\nlb " #to ", " index "(" #base ")\n.endif\n"               \
    ".if %[is_float] && %[bytes] == 2\nslli " #to ", " #to ", 16\n.endif\n"
#define MULTIPLY_ADD(sum, a, b)                                      \
    ".if %[is_float]\nfmadd.s " #sum ", " #a ", " #b ", " #sum "\n" \
    ".else\nmul t4, " #a ", " #b "\nadd " #sum ", " #sum ", t4\n.endif\n"
#define ADD(sum, other)                                         \
    ".if %[is_float]\nfadd.s " #sum ", " #sum ", " #other "\n" \
    ".else\nadd " #sum ", " #sum ", " #other "\n.endif\n"

/* Each row has two registers for its sums. */
#define IN_ROW(row, text) ".if " #row " < %[rows]\n" text ".endif\n"
#define EACH_ROW(DO) \
    DO(0, x12, x13) DO(1, x14, x15) DO(2, x16, x17) DO(3, x18, x19) \
    DO(4, x20, x21) DO(5, x22, x23) DO(6, x24, x31) DO(7, x8, x9)
#define CLEAR_ROW(row, left, right) IN_ROW(row, "li " #left ", 0\nli " #right ", 0\n")
#define ADVANCE_ROW(row, left, right) \
    IN_ROW(row, LOAD_ELEMENT(t3, "4 * " #row, a0) MULTIPLY_ADD(left, t3, t1) MULTIPLY_ADD(right, t3, t2))
#define PUBLISH_ROW(row, left, right) \
    IN_ROW(row, STORE_SHARED(left, "64 + 128 * " #row, a0) STORE_SHARED(right, "128 + 128 * " #row, a0))

MUON_INLINE_ void multiply_on_all_lanes(const int rows, const int bytes, const bool is_float) {
    __asm__ volatile(
        "li t0, 0xffff\n" SET_LANES(t0)
        "csrr t0, 0xcc2\ncsrr t1, 0xcc1\nslli t0, t0, 3\nadd t0, t0, t1\nslli t0, t0, 2\n"
        LOAD_SHARED(t5, MUON_TEXT_(MAILBOXES), t0)
        LOAD_SHARED(a0, "0", t5) LOAD_SHARED(a1, "4", t5) LOAD_SHARED(t0, "12", t5)
        "csrr t1, 0xcc0\nslli t1, t1, %[bytes] / 2\nadd a1, a1, t1\n"
        "andi t1, t1, 3 * %[bytes]\nadd a0, a0, t1\n"
        EACH_ROW(CLEAR_ROW)

        "1:\n" LOAD_ELEMENT(t1, "0", a1) LOAD_ELEMENT(t2, "16", a1)
        EACH_ROW(ADVANCE_ROW)
        "addi a0, a0, 4 * %[rows] * %[bytes]\naddi a1, a1, 32 * %[bytes]\naddi t0, t0, -1\nbnez t0, 1b\n"

        "csrr t1, 0xcc0\nslli t1, t1, 2\nadd a0, t5, t1\n"
        EACH_ROW(PUBLISH_ROW) FENCE_SHARED
        LOAD_SHARED(a1, "8", t5) LOAD_SHARED(t0, "16", t5)
        "add a1, a1, t1\nslli t1, t1, 2\nadd a0, t5, t1\n"
        ".if %[rows] == 1\nli t1, 0xff\n" SET_LANES(t1) ".endif\n"
        /* Now each lane finishes one element, for two rows at a time. */
        ".irp pair, 0, 1, 2, 3\n.if 2 * \\pair < %[rows]\n"
        LOAD_SHARED(t1, "64 + 256 * \\pair", a0) LOAD_SHARED(t2, "68 + 256 * \\pair", a0)
        LOAD_SHARED(t3, "72 + 256 * \\pair", a0) LOAD_SHARED(t4, "76 + 256 * \\pair", a0)
        ADD(t1, t2) ADD(t3, t4) ADD(t1, t3)
        "beqz t0, 2f\nlw t2, 64 * \\pair(a1)\n" ADD(t1, t2)
        "2: sw t1, 64 * \\pair(a1)\n"
        ".endif\n.endr\n"
        "li t0, 1\n" SET_LANES(t0)
        :
        : [rows] "i"(rows), [bytes] "i"(bytes), [is_float] "i"((int)is_float)
        : "t0", "t1", "t2", "t3", "t4", "t5", "a0", "a1", "x12", "x13", "x14", "x15", "x16", "x17", "x18",
          "x19", "x20", "x21", "x22", "x23", "x24", "x31", "x8", "x9", "memory");
}

/* Says whether there is code for that many rows. */
MUON_INLINE_ bool multiply_rows(const struct tile *tile, const int bytes, const bool is_float) {
    exchange.lhs = (uintptr_t)tile->lhs + tile->lhs_at * bytes;
    exchange.rhs = (uintptr_t)tile->rhs + tile->rhs_at * bytes;
    exchange.out = (uintptr_t)tile->out + tile->out_at * sizeof(uint32_t);
    exchange.steps = tile->steps;
    exchange.accumulates = tile->flags & MMT4D_ACCUMULATES;
    store_shared(MAILBOXES + 4 * (8 * CORE + WARP), (uintptr_t)&exchange - SHARED_WINDOW);
    muon_fence_shared_();
    switch (tile->rows) {
    case 8:
        return multiply_on_all_lanes(8, bytes, is_float), true;
    case 4:
        return multiply_on_all_lanes(4, bytes, is_float), true;
    case 2:
        return multiply_on_all_lanes(2, bytes, is_float), true;
    case 1:
        return multiply_on_all_lanes(1, bytes, is_float), true;
    default:
        return false;
    }
}

__attribute__((noinline)) static bool multiply_usual_tile(const struct tile *tile) {
    if (tile->columns != TILE_COLUMNS || tile->depth != TILE_DEPTH || tile->steps == 0)
        return false;
    switch (tile->flags & MMT4D_TYPE_MASK) {
    case F32_F32_F32:
        return multiply_rows(tile, 4, true);
    case BF16_BF16_F32:
        return multiply_rows(tile, 2, true);
    case S16_S16_S32:
        return multiply_rows(tile, 2, false);
    case S8_S8_S32:
        return multiply_rows(tile, 1, false);
    default:
        return false;
    }
}

/* A fault names the function that it is in. */
__attribute__((noinline)) static void muon_mmt4d_type_is_unknown(void) { __builtin_trap(); }

/* Offsets and strides count elements. IREE's last argument describes the processor. */
int iree_uk_mmt4d(const void *lhs, uint32_t lhs_offset, uint32_t lhs_stride, const void *rhs, uint32_t rhs_offset,
                  uint32_t rhs_stride, void *out, uint32_t out_offset, uint32_t out_stride, uint32_t tiles_down,
                  uint32_t tiles_across, uint32_t steps, uint32_t rows, uint32_t columns, uint32_t depth,
                  uint32_t flags) {
    uint32_t type = flags & MMT4D_TYPE_MASK;
    if (type < F32_F32_F32 || type > S8_S4_S32)
        muon_mmt4d_type_is_unknown();
    for (uint32_t down = 0; down < tiles_down; down++) {
        for (uint32_t across = 0; across < tiles_across; across++) {
            struct tile tile = {
                lhs, rhs, out, lhs_offset + down * lhs_stride, rhs_offset + across * rhs_stride,
                out_offset + down * out_stride + across * rows * columns, steps, rows, columns, depth, flags,
            };
            if (!multiply_usual_tile(&tile))
                multiply_on_one_lane(&tile);
        }
    }
    return 0;
}
