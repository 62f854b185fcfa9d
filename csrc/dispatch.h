// Compiles a kernel twice on x86, with and without AVX2, and picks one at run time.
#pragma once

#if defined(__GNUC__)
#define FF_INLINE inline __attribute__((always_inline))
#define FF_INLINE_LAMBDA __attribute__((always_inline))
#define FF_LIKELY(condition) __builtin_expect(condition, 1)
#define FF_PREFETCH(address) __builtin_prefetch(address)
// For data that is read once: it then does not push the batch out of the cache.
#define FF_PREFETCH_ONCE(address) __builtin_prefetch(address, 0, 0)
#else
#define FF_INLINE inline
#define FF_INLINE_LAMBDA
#define FF_LIKELY(condition) (condition)
#define FF_PREFETCH(address) static_cast<void>(address)
#define FF_PREFETCH_ONCE(address) static_cast<void>(address)
#endif

namespace fastframe {

#if defined(__GNUC__) && defined(__x86_64__)
template <class Kernel>
__attribute__((target("avx2"))) auto with_avx2(const Kernel& kernel) {
  return kernel();
}

template <class Kernel>
auto with_best_instructions(const Kernel& kernel) {
  return __builtin_cpu_supports("avx2") ? with_avx2(kernel) : kernel();
}
#else
template <class Kernel>
auto with_best_instructions(const Kernel& kernel) {
  return kernel();
}
#endif

}  // namespace fastframe
