/* Programs with a `main`, and what C++ calls of its own accord. */

/* These mirror chip.rs. */
#define STACK_TOP 0x7f000000
#define LANE_STACK_BYTES 8208

int main(int count, char **arguments);

/* The linker puts them in front of the null pointer. */
__attribute__((section(".data.muon_constructors"))) void (*volatile muon_constructors[1])(void);

/* C promises room for this many. */
#define MAX_DESTRUCTORS 32

static struct destructor {
    void (*run)(void *);
    void *object;
} destructors[MAX_DESTRUCTORS];
static uint32_t destructor_count;
/* Set with the first, so that other programs need no list. */
static void (*finish)(void);

/* A fault names the function that it is in. */
__attribute__((noinline)) static void muon_too_many_destructors(void) { __builtin_trap(); }

static void muon_run_destructors(void) {
    while (destructor_count) {
        struct destructor last = destructors[--destructor_count];
        last.run(last.object);
    }
}

char __dso_handle;

int __cxa_atexit(void (*run)(void *), void *object, __attribute__((unused)) void *library) {
    if (destructor_count == MAX_DESTRUCTORS)
        muon_too_many_destructors();
    destructors[destructor_count++] = (struct destructor){run, object};
    finish = muon_run_destructors;
    return 0;
}

/* The linker keeps these from kernels, so only one lane ever calls them. */
int __cxa_guard_acquire(const char *guard) { return !*guard; }
void __cxa_guard_release(char *guard) { *guard = 1; }

void __cxa_pure_virtual(void) { __builtin_trap(); }

/* A virtual destructor names `delete`, even where nothing comes from a heap. */
ASSEMBLY(_ZdlPv, "unimp");
ASSEMBLY(_ZdlPvj, "unimp");

__attribute__((used)) static void muon_run_main(void) {
    static char *no_arguments[] = {NULL};
    uint32_t stack_bytes = CORES * WARPS * MUON_LANES * LANE_STACK_BYTES;
    struct muon_group_ alone = {
        .count = {1, 1, 1}, .warps = 1, .shared_memory = SHARED_WINDOW, .lanes = 1, .stack_bytes = stack_bytes,
    };
    __asm__ volatile("mv tp, %0\nmv gp, %1" : : "r"(&alone), "r"(STACK_TOP - stack_bytes) : "memory");
    void (*volatile *next)(void) = muon_constructors;
    /* The list is longer than its type says. */
    __asm__("" : "+r"(next));
    for (; *next; next++)
        (*next)();
    int verdict = main(0, no_arguments);
    if (finish)
        finish();
    /* The chip ends a warp without waiting for its stores. */
    __asm__ volatile("fence\n.insn r 0x5b, 0, 0, zero, %0, zero" : : "r"(verdict) : "memory");
}

/* One lane of the first core goes on, with the stacks of its whole cluster. */
ASSEMBLY(muon_start_main,
         "csrr t0, 0xcd0\n"
         "csrr t1, 0xcc2\n"
         "or t0, t0, t1\n"
         "seqz t0, t0\n"
         SET_LANES(t0)
         "li sp, " MUON_TEXT_(STACK_TOP) "\n"
         "tail muon_run_main");
