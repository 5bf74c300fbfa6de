/* Binds libm and libc calls to their oldest symbol versions, so that a library loads on glibc 2.17.

   The linker otherwise picks the newest, such as fmod@GLIBC_2.38. toolchain.py includes this file
   in every compilation against glibc, and defines TW_GLIBC_MINOR. */
#ifdef __aarch64__
#define TW_PIN(name) __asm__(".symver " #name ", " #name "@GLIBC_2.17");
#else
#define TW_PIN(name) __asm__(".symver " #name ", " #name "@GLIBC_2.2.5");
#endif
#define TW_PIN_MATH(name) TW_PIN(name) TW_PIN(name##f)

/* glibc adds a version whenever it removes a function's SVID error handling, so these are all that
   have it. Compilers introduce some of them, such as exp10 for pow(10, x). */
TW_PIN_MATH(acos) TW_PIN_MATH(acosh) TW_PIN_MATH(asin) TW_PIN_MATH(atan2) TW_PIN_MATH(atanh)
TW_PIN_MATH(cosh) TW_PIN_MATH(exp) TW_PIN_MATH(exp2) TW_PIN_MATH(exp10) TW_PIN_MATH(fmod)
TW_PIN_MATH(hypot) TW_PIN_MATH(lgamma) TW_PIN_MATH(log) TW_PIN_MATH(log2) TW_PIN_MATH(log10)
TW_PIN_MATH(pow) TW_PIN_MATH(remainder) TW_PIN_MATH(sinh) TW_PIN_MATH(sqrt) TW_PIN_MATH(tgamma)

/* glibc 2.34 moved these into libc. Before that they are in libdl and libpthread, which Python
   loads. */
#if TW_GLIBC_MINOR >= 34
TW_PIN(dlclose) TW_PIN(dlerror) TW_PIN(dlopen) TW_PIN(dlsym)
TW_PIN(pthread_create) TW_PIN(pthread_detach) TW_PIN(pthread_join) TW_PIN(pthread_once)
TW_PIN(pthread_getspecific) TW_PIN(pthread_key_create) TW_PIN(pthread_setspecific)
TW_PIN(pthread_mutex_trylock)
#endif
