// torch.set_flush_denormal(True) makes a thread treat tiny numbers as 0, and so as equal.
#pragma once

#include <cfenv>
#include <limits>

namespace pt {

// Gives this thread the default floating-point modes for a scope, if it flushes denormals.
class KeepDenormals {
 public:
  KeepDenormals() {
    volatile float tiny = std::numeric_limits<float>::denorm_min();
    flushed_ = tiny + tiny == 0;
    if (!flushed_) return;
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  KeepDenormals(const KeepDenormals&) = delete;
  ~KeepDenormals() {
    if (flushed_) std::fesetenv(&saved_);
  }

 private:
  bool flushed_;
  std::fenv_t saved_;
};

}  // namespace pt
