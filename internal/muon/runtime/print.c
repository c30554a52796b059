/* printf, which leaves its format and its arguments for the host to put together. */

#include <stdarg.h>

/* These mirror print.rs. */
#define RING_BYTES 16384
#define MAX_MESSAGE 1024

struct print_ring {
    _Alignas(64) volatile uint32_t head;
    _Alignas(8) volatile uint32_t dropped;
    /* One more than the tail for which a wait was last in vain. */
    _Alignas(8) uint32_t stuck_at;
    _Alignas(64) volatile uint32_t tail;
    _Alignas(64) uint8_t data[RING_BYTES];
};

struct print_memory {
    volatile uint32_t dispatched_at[2];
    struct print_ring rings[];
};

/* The loader sets it. Other loaders leave it alone, and then nothing is printed. */
__attribute__((section(".data.muon_print_memory"))) struct print_memory *muon_print_memory;

#define PATIENCE_CYCLES (1u << 25)

MUON_INLINE_ uint32_t cycle(void) {
    uint32_t count;
    __asm__ volatile("csrr %0, mcycle" : "=r"(count));
    return count;
}

/* A host that has stopped reading is waited for only once. */
static bool wait_for_room(struct print_ring *ring) {
    for (uint32_t start = cycle();; muon_fence()) {
        uint32_t tail = ring->tail;
        if (ring->head - tail <= RING_BYTES - MAX_MESSAGE)
            return true;
        if (ring->stuck_at == tail + 1 || cycle() - start > PATIENCE_CYCLES) {
            ring->stuck_at = tail + 1;
            return false;
        }
    }
}

struct message {
    uint8_t *data;
    uint32_t start, size;
};

static void put_byte(struct message *message, uint32_t byte) {
    if (message->size < MAX_MESSAGE)
        message->data[(message->start + message->size) % RING_BYTES] = (uint8_t)byte;
    message->size++;
}

static void put_word(struct message *message, uint32_t word) {
    for (int shift = 0; shift < 32; shift += 8)
        put_byte(message, word >> shift);
}

static void put_text(struct message *message, const char *text, uint32_t most) {
    for (; most && message->size <= MAX_MESSAGE && *text; most--)
        put_byte(message, *text++);
    put_byte(message, 0);
}

static uint32_t put_word_argument(struct message *message, va_list *arguments) {
    uint32_t word = va_arg(*arguments, uint32_t);
    put_byte(message, 'w');
    put_word(message, word);
    return word;
}

static bool is_among(char letter, const char *letters) {
    while (*letters && *letters != letter)
        letters++;
    return *letters;
}

/* Takes the arguments of the conversion that starts behind a %, and gives its last letter's place. */
static const char *put_conversion(struct message *message, const char *at, va_list *arguments) {
    uint32_t precision = UINT32_MAX, longs = 0;
    bool has_precision = false;
    for (; is_among(*at, "-+ #0123456789.*hljzt"); at++) {
        if (*at == '.') {
            has_precision = true, precision = 0;
        } else if (*at == '*') {
            uint32_t number = put_word_argument(message, arguments);
            precision = has_precision ? number : precision;
        } else if (*at >= '0' && *at <= '9' && has_precision) {
            precision = precision * 10 + (uint32_t)(*at - '0');
        }
        longs += (*at == 'l') + 2 * (*at == 'j');
    }

    if (*at == 's') {
        const char *text = va_arg(*arguments, const char *);
        put_byte(message, 't');
        put_text(message, text ? text : "(null)", precision);
    } else if (longs > 1 || is_among(*at, "aAeEfFgG")) {
        /* A double is passed just like this. */
        uint64_t pair = va_arg(*arguments, uint64_t);
        put_byte(message, 'p');
        put_word(message, (uint32_t)pair);
        put_word(message, (uint32_t)(pair >> 32));
    } else if (is_among(*at, "diouxXcp")) {
        put_word_argument(message, arguments);
    }
    return at;
}

__attribute__((used)) static int muon_print_one_lane(const char *format, va_list arguments) {
    struct print_memory *memory = muon_print_memory;
    if (!memory)
        return -1;
    struct print_ring *ring = &memory->rings[(CLUSTER * CORES + CORE) * WARPS + WARP];
    if (!wait_for_room(ring)) {
        ring->dropped++;
        return -1;
    }

    struct message header = {ring->data, ring->head, 0}, message = header;
    message.size = sizeof(uint32_t);
    put_word(&message, memory->dispatched_at[0]);
    put_word(&message, memory->dispatched_at[1]);
    put_text(&message, format, UINT32_MAX);
    for (const char *at = format; *at && message.size <= MAX_MESSAGE; at++)
        if (*at == '%' && !*(at = put_conversion(&message, at + 1, &arguments)))
            break;
    put_word(&header, message.size);

    /* The first keeps the head from leaving the cache before the message does. */
    muon_fence();
    ring->head = message.start + (message.size < MAX_MESSAGE ? message.size : MAX_MESSAGE);
    muon_fence();
    return 0;
}

/* A warp has one ring, so its lanes take turns. The others keep their registers meanwhile. */
int muon_print(const char *format, va_list arguments);
ASSEMBLY(muon_print,
         "addi sp, sp, -16\n"
         "sw ra, 0(sp)\n"
         "sw s0, 4(sp)\n"
         "csrr s0, 0xcc4\n"
         "sw s0, 8(sp)\n"
         "1: neg t0, s0\n"
         "and t0, t0, s0\n"
         "xor s0, s0, t0\n"
         SET_LANES(t0)
         "call muon_print_one_lane\n"
         "lw t0, 8(sp)\n"
         SET_LANES(t0)
         "bnez s0, 1b\n"
         "lw ra, 0(sp)\n"
         "lw s0, 4(sp)\n"
         "addi sp, sp, 16\n"
         "ret");

__attribute__((noinline)) int printf(const char *restrict format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int outcome = muon_print(format, arguments);
    va_end(arguments);
    return outcome;
}

/* The compiler turns some calls of printf into these. */
int puts(const char *text) { return printf("%s\n", text); }
int putchar(int letter) { return printf("%c", letter) | (uint8_t)letter; }

/* It is a function of its own, since lanes that are bound for a trap do not wait for the others. */
__attribute__((noinline)) static void muon_print_assertion(const char *text, const char *file, int line) {
    uint32_t lanes = muon_active_lanes();
    if ((lanes & -lanes) >> muon_lane_id() == 1)
        printf("%s:%d: assertion failed: %s\n", file, line, text);
}

void muon_fail_assertion(const char *text, const char *file, int line) {
    muon_print_assertion(text, file, line);
    __builtin_trap();
}
