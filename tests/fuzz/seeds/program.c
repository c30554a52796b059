/* A program with one entry point, which is linked at a fixed address. */
const char *greeting = "hello";
char copy[64];
extern int absent __attribute__((weak));

int main(void) {
    __builtin_memcpy(copy, greeting, copy[0]);
    return &absent != 0;
}
