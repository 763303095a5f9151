#include "cpu/threads.h"

#include <dlfcn.h>
#include <pthread.h>

#include <fstream>
#include <sstream>
#include <string>

#include "core/denormals.h"

namespace pt {
namespace {

// GNU's entry point, which the LLVM and Intel runtimes export too. Null means serial.
void (*gomp_parallel)(void (*)(void*), void*, unsigned threads, unsigned flags) = nullptr;

// In a forked child the pool's threads are gone and a parallel region hangs. The fork may have come
// before this module was loaded, so ask Linux: PF_FORKNOEXEC is in field 9 of proc_pid_stat(5).
bool is_forked_child() {
  std::string line, skipped;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned long flags = 0;
  fields >> flags;
  return flags & 0x40;
}

void run_work(void* work) {
  const KeepDenormals keep;
  (*static_cast<const std::function<void()>*>(work))();
}

}  // namespace

bool attach_to_openmp(const char* library_path) {
  void* library = dlopen(library_path, RTLD_LAZY | RTLD_NOLOAD);
  if (!library || is_forked_child()) return false;
  gomp_parallel = reinterpret_cast<decltype(gomp_parallel)>(dlsym(library, "GOMP_parallel"));
  pthread_atfork(nullptr, nullptr, [] { gomp_parallel = nullptr; });
  return gomp_parallel != nullptr;
}

void run_on_threads(int threads, const std::function<void()>& work) {
  void* argument = const_cast<std::function<void()>*>(&work);
  if (threads > 1 && gomp_parallel) {
    gomp_parallel(run_work, argument, threads, 0);
  } else {
    run_work(argument);
  }
}

}  // namespace pt
