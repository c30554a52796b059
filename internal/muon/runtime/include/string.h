#include <muon.h>

MUON_C_ void *memchr(const void *bytes, int byte, size_t size);
MUON_C_ char *strchr(const char *text, int letter);
MUON_C_ char *strcpy(char *__restrict target, const char *__restrict text);
MUON_C_ int strcmp(const char *a, const char *b);
MUON_C_ int strncmp(const char *a, const char *b, size_t most);
