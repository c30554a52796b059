/* Start-up code: from "warp 0 of every core starts here" to a grid of workgroups.
 *
 * A team is the core, or the two cores, on which a workgroup runs. Each team takes one stretch of
 * the grid, so that two of them write to the same cache line only if the stretches meet in one.
 *
 * What every warp runs is assembly, because a C function's frame costs a cache line for each lane.
 * It keeps its state in the registers that kernels preserve:
 *
 *   s1  the plan        s3  the grid's width    s5  the step    s7  the end of the stretch
 *   s2  the arguments   s4  the grid's height   s6  the index   s8  the warps of a workgroup */

/* This mirrors launch.rs, which describes each field. */
#define PLAN(FIELD) \
    FIELD(lone_groups) FIELD(lane_mask) FIELD(first_area) FIELD(area_stride) FIELD(lane_stack_bytes) \
    FIELD(function) FIELD(is_iree) FIELD(places) FIELD(group_warps) FIELD(stack_arguments) \
    FIELD(first_shared) FIELD(shared_bytes) FIELD(is_wide) FIELD(has_neighbour) \
    FIELD(idle_harts) FIELD(team_shift) FIELD(teams) FIELD(run) \
    FIELD(fallback) FIELD(parameters) FIELD(must_fence) FIELD(size_x) FIELD(size_y) \
    FIELD(size_z_and_constants) FIELD(iree_counts) FIELD(constants_offset) FIELD(local_bytes) \
    FIELD(environment)

#define DECLARE(name) uint32_t name;
#define EQUATE(name) ".set .L" #name ", .Lplan_bytes\n.set .Lplan_bytes, .Lplan_bytes + 4\n"

struct plan {
    PLAN(DECLARE)
    /* A bit for each parameter that is an address. */
    uint32_t bindings[4];
};

__asm__(".set .Lplan_bytes, 0\n" PLAN(EQUATE));

struct launch {
    const struct plan *plan;
    /* If this is 0, the first word of the grid is the address of the real one, or else 0. */
    uint32_t workgroups;
    uint32_t grid[3], arguments[];
};

#define BARRIERS 16
#define LINE_BYTES 64
#define MAX_WORKGROUPS INT32_MAX
#define MAX_GRID_DEPTH UINT16_MAX

#define WARP MUON_CSR_(0xcc1)
#define CORE MUON_CSR_(0xcc2)
#define CLUSTER MUON_CSR_(0xcd0)
#define HART MUON_CSR_(0xf14)
#define WARPS MUON_CSR_(0xfc1)
#define CORES MUON_CSR_(0xfc2)

/* In shared memory: each core's stretch, two words for each workgroup of several warps, and the
 * flags of fence.rs. */
#define STRETCH_BYTES 32
#define PAUSE_NOTICES 128
#define FENCE_FLAGS (192 + (HART >> 4 & 8))

void abort(void) { __builtin_trap(); }

/* A fault names the function that it is in. */
__attribute__((noinline)) static void muon_grid_is_too_large(void) { __builtin_trap(); }
__attribute__((noinline)) static void muon_buffer_must_start_on_a_cache_line(void) { __builtin_trap(); }

MUON_INLINE_ uint32_t count_workgroups(const uint32_t *grid) {
    if (!grid || grid[0] == 0 || grid[1] == 0 || grid[2] == 0)
        return 0;
    if (grid[2] > MAX_GRID_DEPTH || grid[0] > MAX_WORKGROUPS / grid[2] / grid[1])
        muon_grid_is_too_large();
    return grid[0] * grid[1] * grid[2];
}

MUON_INLINE_ bool are_bindings_aligned(const struct plan *plan, const uint32_t *arguments) {
    uint32_t bits = 0;
    for (uint32_t index = 0; index < plan->parameters; index++)
        bits |= arguments[index] & -(plan->bindings[index / 32] >> index % 32 & 1);
    return bits % LINE_BYTES == 0;
}

void muon_start_warp(void);

/* Leaves the core's stretch in shared memory, since warps inherit no registers, and starts as many
 * of them as have work. It says whether any has. */
__attribute__((used)) static bool muon_share_grid(const struct launch *launch) {
    const struct plan *plan = launch->plan;
    const uint32_t *grid = launch->workgroups ? launch->grid : (const uint32_t *)launch->grid[0];
    uint32_t total = launch->workgroups ? launch->workgroups : count_workgroups(grid);
    if (plan->fallback && !are_bindings_aligned(plan, launch->arguments)) {
        if (plan->is_wide)
            muon_buffer_must_start_on_a_cache_line();
        plan = (const struct plan *)plan->fallback;
    }

    uint32_t runs = (total + plan->run - 1) / plan->run;
    uint32_t length = (runs + plan->teams - 1) / plan->teams * plan->run;
    uint32_t team = HART >> plan->team_shift, first = team * length;
    if (HART & plan->idle_harts || team >= plan->teams || first >= total)
        return false;
    length = length < total - first ? length : total - first;

    uint32_t stretch = STRETCH_BYTES * CORE;
    store_shared(stretch, (uintptr_t)launch);
    store_shared(stretch + 4, (uintptr_t)plan);
    store_shared(stretch + 8, (uintptr_t)grid);
    store_shared(stretch + 12, first);
    store_shared(stretch + 16, first + length);
    store_shared(FENCE_FLAGS, 0);
    store_shared(FENCE_FLAGS + 4, 0);
    muon_fence_shared_();

    uint32_t places = length < plan->places ? length : plan->places;
    uint32_t warps = (places * plan->group_warps + (~CORE & plan->is_wide)) >> plan->is_wide;
    __asm__ volatile(".insn r 0x0b, 1, 0, zero, %0, %1" : : "r"(warps), "r"(muon_start_warp));
    return true;
}

/* Gives a function that pauses the warp, once the device has patched it to end the turn. */
typedef void pause_function(void);
pause_function *muon_pause_routine(void);
ASSEMBLY(muon_pause_routine, "li a0, 0\nret");

/* The next workgroup gets the same shared memory. A barrier that the kernel has left open must not
 * pair with this one, and a cluster holds few enough of such groups for each to have two.
 *
 * Warps see a patch at different times, so the first decides for all whether they pause. Its notice
 * names the workgroup, since it may write the next one before a slow warp has read this one. */
__attribute__((used)) static void muon_end_workgroup(uint32_t index, bool has_next) {
    uint32_t seat = MUON_GROUP_(barrier), notice = PAUSE_NOTICES + 8 * seat;
    if (has_next && muon_warp_id() == 0) {
        pause_function *pause = muon_pause_routine();
        store_shared(notice, pause ? index : UINT32_MAX);
        store_shared(notice + 4, (uintptr_t)pause);
    }
    muon_barrier_(seat + BARRIERS / 2, muon_warp_count());
    if (has_next && load_shared(notice) == index)
        ((pause_function *)load_shared(notice + 4))();
}

/* A warp's area has its `struct muon_group_` at `tp`, and lies above its lanes' stacks. */
#define FIND_AREA(area)              \
    "csrr t0, 0xf14\n"               \
    "srli t0, t0, 4\n"               \
    "lw t1, .Larea_stride(s1)\n"     \
    "mul t0, t0, t1\n"               \
    "lw t1, .Lfirst_area(s1)\n"      \
    "add " #area ", t0, t1\n"

/* Division is slow, and the first row of a grid needs none. */
#define FIND_WORKGROUP_ID            \
    "sw s6, 0(tp)\n"                 \
    "bltu s6, s3, 8f\n"              \
    "remu t0, s6, s3\n"              \
    "divu t1, s6, s3\n"              \
    "sw t0, 0(tp)\n"                 \
    "bltu t1, s4, 7f\n"              \
    "divu t0, t1, s4\n"              \
    "remu t1, t1, s4\n"              \
    "sw t0, 8(tp)\n"                 \
    "7: sw t1, 4(tp)\n"              \
    "8:\n"

/* With no atomics there is no work queue: each place in a team takes every n-th workgroup. The rest
 * is `end_warp` of fence.rs. */
#define NEXT_WORKGROUP(loop)         \
    "add s6, s6, s5\n"               \
    "bltu s6, s7, " #loop "\n"       \
    "lw t0, .Lmust_fence(s1)\n"      \
    "beqz t0, 10f\n"                 \
    "csrr t0, 0xcc1\n"               \
    "bnez t0, 10f\n"                 \
    "9: csrr t0, 0xcc3\n"            \
    "addi t0, t0, -1\n"              \
    "bnez t0, 9b\n"                  \
    "fence\n"                        \
    "10:\n"                          \
    SET_LANES(zero)

/* A grid that one warp can do at once goes straight to the first, and the other cores end here. */
ASSEMBLY(muon_start_kernel,
         "lw s1, 0(a0)\n"
         "lw s7, 4(a0)\n"
         "lw t0, .Llone_groups(s1)\n"
         "addi t1, s7, -1\n"
         "bgeu t1, t0, 1f\n"
         "csrr t0, 0xf14\n"
         "srli s6, t0, 4\n"
         "bnez s6, 2f\n"
         "li a1, 0\n"
         "li a2, 0\n"
         "addi a3, a0, 8\n"
         "lw a4, .Lfirst_shared(s1)\n"
         "lw tp, .Lfirst_area(s1)\n"
         "tail muon_enter_grid\n"
         "1: li t0, 1\n"
         SET_LANES(t0)
         FIND_AREA(sp)
         "call muon_share_grid\n"
         "beqz a0, 2f\n"
         "li t0, -1\n"
         SET_LANES(t0)
         "tail muon_start_warp\n"
         "2:\n"
         SET_LANES(zero));

/* Finds the warp's place in its team, and its workgroup's seat in the cluster. */
ASSEMBLY(muon_start_warp,
         "csrr t2, 0xcc2\n"
         "slli t0, t2, 5\n"
         LOAD_SHARED(a0, "0", t0)
         LOAD_SHARED(s1, "4", t0)
         LOAD_SHARED(a3, "8", t0)
         LOAD_SHARED(s6, "12", t0)
         LOAD_SHARED(s7, "16", t0)
         "lw t0, .Lis_wide(s1)\n"
         "csrr a2, 0xcc1\n"
         "sll a2, a2, t0\n"
         "and t0, t0, t2\n"
         "or a2, a2, t0\n"
         "lw t0, .Lgroup_warps(s1)\n"
         "addi a1, t0, -1\n"
         "beqz a1, 1f\n"
         "remu a1, a2, t0\n"
         "divu a2, a2, t0\n"
         "1: add s6, s6, a2\n"
         "lw t0, .Lhas_neighbour(s1)\n"
         "sll a2, a2, t0\n"
         "and t0, t0, t2\n"
         "or a2, a2, t0\n"
         "lw t0, .Lshared_bytes(s1)\n"
         "beqz t0, 2f\n"
         "mul t0, t0, a2\n"
         "2: lw a4, .Lfirst_shared(s1)\n"
         "add a4, a4, t0\n"
         FIND_AREA(tp)
         "tail muon_enter_grid");

/* It takes the launch in a0, the warp's number in its workgroup in a1, the seat in a2, the grid in
 * a3, and the workgroup's shared memory in a4. The linker's side stack grows up from `gp`. */
ASSEMBLY(muon_enter_grid,
         "lw t0, .Llane_mask(s1)\n"
         SET_LANES(t0)
         "sw t0, 40(tp)\n"
         "sw a4, 36(tp)\n"
         "lw t0, .Lmust_fence(s1)\n"
         "sw t0, 48(tp)\n"
         "lw t0, .Llane_stack_bytes(s1)\n"
         "sw t0, 44(tp)\n"
         "csrr t1, 0xcc0\n"
         "mul t1, t1, t0\n"
         "sub sp, tp, t1\n"
         "sub gp, sp, t0\n"
         "sw zero, 4(tp)\n"
         "sw zero, 8(tp)\n"
         "addi s2, a0, 20\n"
         "lw s3, 0(a3)\n"
         "lw s4, 4(a3)\n"
         "lw t0, 8(a3)\n"
         "lw s5, .Lplaces(s1)\n"
         "lw t1, .Lis_iree(s1)\n"
         "bnez t1, 1f\n"
         "sw s3, 12(tp)\n"
         "sw s4, 16(tp)\n"
         "sw t0, 20(tp)\n"
         "sw a1, 24(tp)\n"
         "lw s8, .Lgroup_warps(s1)\n"
         "sw s8, 28(tp)\n"
         "sw a2, 32(tp)\n"
         "tail muon_call\n"
         /* Version 6 of IREE's executable library has the workgroup's state where the group's first
          * fields are, and the dispatch's state 64 bytes on. Nothing reads the bindings' lengths. */
         "1: sw a2, 12(tp)\n"
         "lw t1, .Llane_stack_bytes(s1)\n"
         "sub t1, tp, t1\n"
         "sw t1, 16(tp)\n"
         "lw t1, .Llocal_bytes(s1)\n"
         "sw t1, 20(tp)\n"
         "add gp, gp, t1\n"
         "lw t1, .Lsize_x(s1)\n"
         "sw t1, 64(tp)\n"
         "lw t1, .Lsize_y(s1)\n"
         "sw t1, 68(tp)\n"
         "lw t1, .Lsize_z_and_constants(s1)\n"
         "sw t1, 72(tp)\n"
         "sw s3, 76(tp)\n"
         "sw s4, 80(tp)\n"
         "lw t1, .Liree_counts(s1)\n"
         "or t1, t1, t0\n"
         "sw t1, 84(tp)\n"
         "lw t1, .Lconstants_offset(s1)\n"
         "add t1, t1, s2\n"
         "sw t1, 88(tp)\n"
         "sw s2, 92(tp)\n"
         "2:\n"
         FIND_WORKGROUP_ID
         "addi a0, s1, .Lenvironment\n"
         "addi a1, tp, 64\n"
         "mv a2, tp\n"
         "lw t0, .Lfunction(s1)\n"
         "jalr t0\n"
         "bnez a0, 3f\n"
         NEXT_WORKGROUP(2b)
         "3: .insn r 0x5b, 0, 0, zero, a0, zero");

/* Runs a C kernel's workgroups. It reads eight arguments even if there are fewer. A loader finds it
 * by its name, as a place to pause. */
ASSEMBLY(muon_call,
         "1:\n"
         FIND_WORKGROUP_ID
         ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n"
         "lw a\\n, 4 * \\n(s2)\n"
         ".endr\n"
         "lw t0, .Lfunction(s1)\n"
         "lw t1, .Lstack_arguments(s1)\n"
         "bnez t1, 3f\n"
         "jalr t0\n"
         "2: addi t0, s8, -1\n"
         "bnez t0, 5f\n"
         "6:\n"
         NEXT_WORKGROUP(1b)
         /* The plan has made room for them. */
         "3: addi t2, t1, 15\n"
         "andi t2, t2, -16\n"
         "sub sp, sp, t2\n"
         "4: addi t1, t1, -4\n"
         "add t2, s2, t1\n"
         "lw t2, 32(t2)\n"
         "add t3, sp, t1\n"
         "sw t2, 0(t3)\n"
         "bnez t1, 4b\n"
         "jalr t0\n"
         "lw t1, .Lstack_arguments(s1)\n"
         "addi t1, t1, 15\n"
         "andi t1, t1, -16\n"
         "add sp, sp, t1\n"
         "j 2b\n"
         "5: mv a0, s6\n"
         "add a1, s6, s5\n"
         "sltu a1, a1, s7\n"
         "call muon_end_workgroup\n"
         "j 6b");
