// Runs the CPU kernels on jobs from standard input, so that the Python tests can judge builds that
// Python cannot load: one with sanitizers, or one for another processor. Each operand gets an
// allocation of its exact size. The other end is tests/support/replay.py.
#include <iostream>
#include <string>
#include <vector>

#include "cpu/backend.h"
#include "cpu/threads.h"

namespace {

template <class T>
T receive() {
  T value{};
  std::cin.read(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

pt::Layout receive_layout(std::vector<char> (&memory)[pt::kOperands]) {
  pt::Layout layout{};
  layout.rank = static_cast<int>(receive<int64_t>());
  int64_t index_stride = 1;
  for (int i = 0; i < layout.rank; ++i) {
    layout.axes[i].size = receive<int64_t>();
    layout.axes[i].index_stride = index_stride;
    index_stride *= layout.axes[i].size;
  }
  for (int k = 0; k < pt::kOperands; ++k) {
    layout.dtype[k] = static_cast<pt::DType>(receive<int64_t>());
    const int size = pt::item_size(layout.dtype[k]);
    for (int i = 0; i < layout.rank; ++i) layout.axes[i].stride[k] = receive<int64_t>() * size;
    memory[k].resize(receive<int64_t>());
    std::cin.read(memory[k].data(), memory[k].size());
    layout.data[k] = memory[k].data();
  }
  return layout;
}

template <class... Numbers>
void send(Numbers... numbers) {
  ((std::cout << std::hexfloat << numbers << ' '), ...);
}

void send_summary(const pt::Summary<double>& summary) {
  const pt::Tally<double>& t = summary.tally;
  if (t.clean()) return;
  send(t.undecided, t.beyond, t.nans, t.infs, t.first_nan, t.first_inf, t.lowest, t.highest,
       t.excess.relative, t.excess.atol_needed, t.excess.rtol_needed);
  for (const auto& item : summary.worst.items) {
    if (item.error > 0) send(item.error, item.index);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const pt::Kernels* chosen = nullptr;
  for (const pt::Kernels* kernels : pt::supported_kernels()) {
    if (argc == 2 && argv[1] == std::string(kernels->name)) chosen = kernels;
  }
  if (!chosen || !pt::attach_to_openmp("libgomp.so.1")) return 2;
  const pt::CpuBackend backend{*chosen, 3};

  for (char kernel; std::cin.get(kernel); std::cout << std::endl) {
    std::vector<char> memory[pt::kOperands];
    const pt::Layout layout = receive_layout(memory);
    if (kernel == 'c') {
      const pt::Tolerance tolerance{receive<double>(), receive<double>(), receive<uint64_t>(),
                                    receive<bool>()};
      send_summary(backend.compare({{layout, tolerance}})[0]);
    } else {
      const pt::Agreement a = backend.agreement(layout);
      send(a.extreme_rows, a.max_error, a.error, a.squared_error, a.expected_squares, a.cosines,
           a.top1_matches);
    }
  }
}
