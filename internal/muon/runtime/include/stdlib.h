#ifndef MUON_STDLIB_H
#define MUON_STDLIB_H

#include <muon.h>

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1

MUON_C_ int abs(int x);
MUON_C_ long labs(long x);
MUON_C_ long long llabs(long long x);

#ifdef __cplusplus
MUON_INLINE_ long abs(long x) { return labs(x); }
MUON_INLINE_ long long abs(long long x) { return llabs(x); }
MUON_INLINE_ float abs(float x) { return __builtin_fabsf(x); }
MUON_INLINE_ double abs(double x) { return __builtin_fabs(x); }
#endif

#endif
