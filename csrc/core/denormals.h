// torch.set_flush_denormal(True) makes a thread treat tiny numbers as 0, and so as equal.
#pragma once

#include <cfenv>

namespace pt {

// Gives this thread the default floating-point modes for a scope.
class KeepDenormals {
 public:
  KeepDenormals() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  KeepDenormals(const KeepDenormals&) = delete;
  ~KeepDenormals() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

}  // namespace pt
