/* memcpy and its kin. The cores fault on a misaligned access, so words move only where they can. */

typedef uint32_t __attribute__((may_alias)) any_word;

static bool are_aligned(const void *a, const void *b) {
    return ((uintptr_t)a | (uintptr_t)b) % sizeof(any_word) == 0;
}

static void *copy_upwards(void *target, const void *source, size_t size) {
    uint8_t *to = target;
    const uint8_t *from = source;
    if (are_aligned(to, from))
        for (; size >= 4; size -= 4, to += 4, from += 4)
            *(any_word *)to = *(const any_word *)from;
    while (size--)
        *to++ = *from++;
    return target;
}

static int compare_bytes(const uint8_t *a, const uint8_t *b, size_t size) {
    for (; size; size--, a++, b++)
        if (*a != *b)
            return *a - *b;
    return 0;
}

HELPER(void *, memcpy, (void *target, const void *source, size_t size)) {
    return copy_upwards(target, source, size);
}

HELPER(void *, memmove, (uint8_t *target, const uint8_t *source, size_t size)) {
    if ((uintptr_t)target - (uintptr_t)source >= size)
        return copy_upwards(target, source, size);
    while (size--)
        target[size] = source[size];
    return target;
}

HELPER(void *, memset, (uint8_t *target, int byte, size_t size)) {
    uint8_t *to = target;
    if (are_aligned(to, to))
        for (; size >= 4; size -= 4, to += 4)
            *(any_word *)to = (uint8_t)byte * 0x01010101u;
    while (size--)
        *to++ = (uint8_t)byte;
    return target;
}

HELPER(int, memcmp, (const void *a, const void *b, size_t size)) { return compare_bytes(a, b, size); }
HELPER(int, bcmp, (const void *a, const void *b, size_t size)) { return compare_bytes(a, b, size); }

HELPER(size_t, strlen, (const char *text)) {
    size_t size = 0;
    while (text[size])
        size++;
    return size;
}

HELPER(void *, memchr, (const uint8_t *bytes, int byte, size_t size)) {
    for (; size; size--, bytes++)
        if (*bytes == (uint8_t)byte)
            return (void *)bytes;
    return NULL;
}

HELPER(char *, strchr, (const uint8_t *text, int letter)) { return memchr_body(text, letter, strlen_body((const char *)text) + 1); }
HELPER(char *, strcpy, (char *target, const char *text)) { return copy_upwards(target, text, strlen_body(text) + 1); }

HELPER(int, strncmp, (const uint8_t *a, const uint8_t *b, size_t most)) {
    for (; most && *a && *a == *b; most--)
        a++, b++;
    return most ? *a - *b : 0;
}

HELPER(int, strcmp, (const uint8_t *a, const uint8_t *b)) { return strncmp_body(a, b, SIZE_MAX); }
