#include "cpu/kernels.h"

namespace pt {

#if defined(__x86_64__)

namespace sse2 {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

static std::vector<const Kernels*> detect() {
  std::vector<const Kernels*> found;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    found.push_back(&avx512::kKernels);
  }
  // Every processor with AVX2 has F16C, which not every compiler can ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    found.push_back(&avx2::kKernels);
  }
  found.push_back(&sse2::kKernels);
  return found;
}

#else

namespace neon {
extern const Kernels kKernels;
}

static std::vector<const Kernels*> detect() { return {&neon::kKernels}; }

#endif

const std::vector<const Kernels*>& supported_kernels() {
  static const std::vector<const Kernels*> supported = detect();
  return supported;
}

}  // namespace pt
