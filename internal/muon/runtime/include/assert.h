/* As C asks, each inclusion follows NDEBUG anew. */

#include <muon.h>

/* Prints the message once for the warp, and then stops the dispatch as `abort` does. */
MUON_C_ void muon_fail_assertion(const char *text, const char *file, int line) __attribute__((noreturn, nomerge));

#undef assert
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : muon_fail_assertion(#__VA_ARGS__, __FILE__, __LINE__))
#endif

#if !defined(__cplusplus) && !defined(static_assert) && __STDC_VERSION__ < 202311L
#define static_assert _Static_assert
#endif
