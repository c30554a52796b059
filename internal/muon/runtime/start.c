/* Start-up code: from "warp 0 of every core starts here" to a grid of workgroups. */

/* These two mirror launch.rs. */
struct plan {
    uint32_t lane_mask, stacks, warp_stack_bytes, lane_stack_bytes;
    void *function;
    uint32_t is_iree, group_warps, groups_per_cluster, clusters, shared_bytes, local_bytes;
    uint32_t bindings, constants, group_size[3];
    const uint32_t *executable_constants;
};

struct launch {
    const struct plan *plan;
    const uint32_t *indirect_grid;
    uint32_t grid[3], arguments[];
};

#define BARRIERS 16
#define MAX_WORKGROUPS INT32_MAX
#define MAX_GRID_DEPTH UINT16_MAX
/* A grid with no side this long is within both. */
#define SURELY_SMALL 1024

#define WARP MUON_CSR_(0xcc1)
#define CORE MUON_CSR_(0xcc2)
#define CLUSTER MUON_CSR_(0xcd0)
#define WARPS MUON_CSR_(0xfc1)
#define CORES MUON_CSR_(0xfc2)

/* The chip ends a warp without waiting for its stores, so every way out has a fence. */
static void report(int verdict) {
    __asm__ volatile("fence\n.insn r 0x5b, 0, 0, zero, %0, zero" : : "r"(verdict) : "memory");
}

/* The linker's side stack grows from the bottom of a lane's stack, and `sp` must stay above it. */
static void enter(const struct muon_group_ *group, uint32_t stack_bottom) {
    __asm__ volatile("mv tp, %0\nmv gp, %1" : : "r"(group), "r"(stack_bottom) : "memory");
}

/* Keeps the compiler from turning a short body into a choice, which would always run it. */
MUON_INLINE_ bool anchor(void) {
    __asm__ volatile("");
    return true;
}

void abort(void) { __builtin_trap(); }

/* A fault names the function that it is in. */
__attribute__((noinline)) static void muon_grid_is_too_large(void) { __builtin_trap(); }

/* What IREE's functions take, in version 6 of its executable library. */
struct iree_environment {
    const uint32_t *constants;
    uint32_t imports[3];
    uint64_t processor[8];
};

struct iree_dispatch {
    uint32_t size_x, size_y;
    uint16_t size_z, constant_count;
    uint32_t count_x, count_y;
    uint16_t count_z;
    uint8_t max_concurrency, binding_count;
    const uint32_t *constants, *bindings, *binding_lengths;
};

struct iree_workgroup {
    uint32_t id_x, id_y;
    uint16_t id_z, reserved;
    uint32_t processor, local_memory, local_bytes;
};

typedef int iree_function(const struct iree_environment *, const struct iree_dispatch *,
                          const struct iree_workgroup *);

static void call_iree(const struct launch *launch, const struct muon_group_ *group, uint32_t slot,
                      uint32_t stack_top) {
    const struct plan *plan = launch->plan;
    /* The rest describes imports and processor features, which no function of ours reads. */
    struct iree_environment environment;
    environment.constants = plan->executable_constants;
    struct iree_dispatch dispatch = {
        plan->group_size[0], plan->group_size[1], (uint16_t)plan->group_size[2], (uint16_t)plan->constants,
        group->count[0], group->count[1], (uint16_t)group->count[2],
        (uint8_t)(plan->groups_per_cluster * plan->clusters), (uint8_t)plan->bindings,
        launch->arguments + plan->bindings, launch->arguments, NULL,
    };
    struct iree_workgroup workgroup = {
        group->id[0], group->id[1], (uint16_t)group->id[2], 0,
        slot, stack_top - plan->lane_stack_bytes, plan->local_bytes,
    };
    int status = ((iree_function *)plan->function)(&environment, &dispatch, &workgroup);
    if (status != 0)
        report(status);
}

/* Calls a C function with up to 128 words: eight in registers, and the rest on the stack. It reads
 * eight even if there are fewer. A loader finds it by its name, as a place to pause. */
void muon_call(void *function, const uint32_t *words, uint32_t count);
ASSEMBLY(muon_call,
         "addi sp, sp, -496\n"
         "sw ra, 492(sp)\n"
         "mv t0, a0\n"
         "mv t1, a1\n"
         "li t2, 8\n"
         "1: bgeu t2, a2, 2f\n"
         "addi a2, a2, -1\n"
         "slli a3, a2, 2\n"
         "add a4, t1, a3\n"
         "lw a4, 0(a4)\n"
         "add a3, sp, a3\n"
         "sw a4, -32(a3)\n"
         "j 1b\n"
         "2: .irp n, 0, 1, 2, 3, 4, 5, 6, 7\n"
         "lw a\\n, 4 * \\n(t1)\n"
         ".endr\n"
         "jalr t0\n"
         "lw ra, 492(sp)\n"
         "addi sp, sp, 496\n"
         "ret");

void muon_start_warp(void);

/* Starts as many of the core's other warps as have work. They inherit no registers, so the launch
 * reaches them through the core's word of shared memory. */
static void spawn_warps(const struct launch *launch, uint32_t total) {
    const struct plan *plan = launch->plan;
    uint32_t groups = (total + plan->clusters - 1 - CLUSTER) / plan->clusters;
    groups = groups < plan->groups_per_cluster ? groups : plan->groups_per_cluster;
    uint32_t warps = (groups * plan->group_warps + CORES - 1 - CORE) / CORES;
    if (warps > 1) {
        store_shared(4 * CORE, (uintptr_t)launch);
        muon_fence_shared_();
        __asm__ volatile(".insn r 0x0b, 1, 0, zero, %0, %1" : : "r"(warps), "r"(muon_start_warp));
    }
}

/* Division is slow, and a small dispatch needs none. The barrier keeps the compiler from noticing
 * that the general case covers the others. */
MUON_INLINE_ uint32_t whole_times(uint32_t dividend, uint32_t divisor) {
    if (dividend < divisor)
        return 0;
    __asm__ volatile("" : "+r"(dividend));
    return dividend / divisor;
}

/* Gives a function that pauses the warp, once the device has patched it to end the turn. */
typedef void pause_function(void);
pause_function *muon_pause_routine(void);
ASSEMBLY(muon_pause_routine, "li a0, 0\nret");

/* Two words of shared memory for each workgroup of several warps. */
#define PAUSE_NOTICES 128

/* The next workgroup gets the same shared memory. A barrier that the kernel has left open must not
 * pair with this one, and a cluster holds few enough of such groups for each to have two. */
MUON_INLINE_ void await_workgroup(uint32_t place, uint32_t warps) { muon_barrier_(place + BARRIERS / 2, warps); }

/* Warps see a patch at different times, so the first decides for all. Its notice names the workgroup,
 * since it may write the next one before a slow warp has read this one. */
__attribute__((noinline)) static void muon_change_workgroup(uint32_t index) {
    uint32_t place = MUON_GROUP_(barrier), notice = PAUSE_NOTICES + 8 * place;
    if (muon_warp_id() == 0) {
        pause_function *pause = muon_pause_routine();
        store_shared(notice, pause ? index : UINT32_MAX);
        store_shared(notice + 4, (uintptr_t)pause);
    }
    await_workgroup(place, muon_warp_count());
    if (load_shared(notice) == index)
        ((pause_function *)load_shared(notice + 4))();
}

/* With no atomics there is no work queue: each slot of warps takes every n-th workgroup. */
__attribute__((noinline)) static void muon_run_groups(const struct launch *launch, uint32_t stack_top,
                                                      const uint32_t *grid, uint32_t place, uint32_t slot) {
    const struct plan *plan = launch->plan;
    uint32_t width = grid[0], height = grid[1], depth = grid[2], total = width * height * depth;
    uint32_t warp = WARP * CORES + CORE - place * plan->group_warps;
    struct muon_group_ group = {
        {0}, {width, height, depth}, warp, plan->group_warps, place,
        SHARED_WINDOW + place * plan->shared_bytes, plan->lane_mask,
    };
    enter(&group, stack_top - plan->lane_stack_bytes + plan->local_bytes);

    for (uint32_t index = slot; index < total; index += plan->groups_per_cluster * plan->clusters) {
        uint32_t row = whole_times(index, group.count[0]);
        group.id[0] = index - row * group.count[0];
        group.id[2] = whole_times(row, group.count[1]);
        group.id[1] = row - group.id[2] * group.count[1];
        if (plan->is_iree)
            call_iree(launch, &group, slot, stack_top);
        else
            muon_call(plan->function, launch->arguments, plan->bindings + plan->constants);
        if (plan->group_warps > 1 && anchor()) {
            if (total - index > plan->groups_per_cluster * plan->clusters)
                muon_change_workgroup(index);
            else
                await_workgroup(place, plan->group_warps);
        }
    }
}

/* Slots alternate between clusters and between cores, so that a small grid spreads out too. A warp
 * with no work ends here, before it has touched its stack. */
__attribute__((used)) static void muon_find_slot(const struct launch *launch, uint32_t stack_top) {
    const struct plan *plan = launch->plan;
    const uint32_t *grid = launch->indirect_grid ? launch->indirect_grid : launch->grid;
    uint32_t width = grid[0], height = grid[1], depth = grid[2], total = width * height * depth;
    if (width == 0 || height == 0 || depth == 0)
        return;
    if ((width | height | depth) >= SURELY_SMALL && (depth > MAX_GRID_DEPTH || width > MAX_WORKGROUPS / depth / height))
        muon_grid_is_too_large();
    if (WARP == 0 && (total | plan->group_warps) > 1)
        spawn_warps(launch, total);

    uint32_t place = WARP * CORES + CORE;
    if (plan->group_warps > 1 && anchor())
        place = whole_times(place, plan->group_warps);
    uint32_t slot = place * plan->clusters + CLUSTER;
    if (place < plan->groups_per_cluster && slot < total)
        muon_run_groups(launch, stack_top, grid, place, slot);
}

ASSEMBLY(muon_start_warp,
         "csrr t0, 0xcc2\n"
         "slli t0, t0, 2\n"
         ".insn i 0x2b, 2, a0, 0(t0)\n"
         "tail muon_start_kernel");

/* Gives each lane a stack, by its place in the device. */
ASSEMBLY(muon_start_kernel,
         "lw t0, 0(a0)\n"
         "lw t1, 0(t0)\n" /* lane_mask */
         SET_LANES(t1)
         "csrr t1, 0xcd0\n"
         "csrr t2, 0xfc2\n"
         "mul t1, t1, t2\n"
         "csrr t2, 0xcc2\n"
         "add t1, t1, t2\n"
         "csrr t2, 0xfc1\n"
         "mul t1, t1, t2\n"
         "csrr t2, 0xcc1\n"
         "add t1, t1, t2\n"
         "lw t2, 8(t0)\n" /* warp_stack_bytes */
         "mul t1, t1, t2\n"
         "lw a1, 4(t0)\n" /* stacks */
         "add a1, a1, t1\n"
         "csrr t1, 0xcc0\n"
         "addi t1, t1, 1\n"
         "lw t2, 12(t0)\n" /* lane_stack_bytes */
         "mul t1, t1, t2\n"
         "add a1, a1, t1\n"
         "mv sp, a1\n"
         "call muon_find_slot\n"
         "fence\n"
         SET_LANES(zero));
