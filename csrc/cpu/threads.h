// Runs work on torch's own OpenMP threads. Its workers spin after every operation, so threads of
// our own would compete with them, and linking OpenMP could load a second runtime.
#pragma once

#include <functional>

namespace pt {

// Finds the OpenMP runtime among the dependencies of a library that is already loaded.
bool attach_to_openmp(const char* library_path);

// Runs `work` once on each of up to `threads` threads, with denormals honoured. It must not throw.
void run_on_threads(int threads, const std::function<void()>& work);

}  // namespace pt
