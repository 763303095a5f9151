#include "gpu/launcher.h"

#include <algorithm>
#include <stdexcept>
#include <sycl/sycl.hpp>

#include "gpu/backend.h"

namespace pt::gpu {
namespace {

template <int kLanes>
struct WorkGroup {
  sycl::nd_item<1> item;
  void* local;

  int index() const { return static_cast<int>(item.get_group_linear_id()); }
  int thread() const {
    const sycl::sub_group subgroup = item.get_sub_group();
    return subgroup.get_group_linear_id() * kLanes + subgroup.get_local_linear_id();
  }
  int subgroup_size() const { return kLanes; }
  void barrier() const { sycl::group_barrier(item.get_group()); }
  uint32_t shuffle_xor(uint32_t word, int lane_mask) const {
    return sycl::permute_group_by_xor(item.get_sub_group(), word, lane_mask);
  }
  void* local_memory() const { return local; }
};

int widest_subgroup(const sycl::device& device) {
  const auto sizes = device.get_info<sycl::info::device::sub_group_sizes>();
  return std::count(sizes.begin(), sizes.end(), 32) ? 32 : kMinSubgroupSize;
}

class Device {
 public:
  explicit Device(const Launcher& launcher)
      : queue_(*reinterpret_cast<sycl::queue*>(launcher.stream)),
        lanes_(launcher.subgroup_size ? launcher.subgroup_size
                                      : widest_subgroup(queue_.get_device())) {
    // Torch's own queues are in order. The launches rely on it, so refuse a foreign one that is
    // not.
    if (!queue_.is_in_order()) throw std::runtime_error("The SYCL queue is not in order");
  }

  int units() const {
    return queue_.get_device().get_info<sycl::info::device::max_compute_units>();
  }
  int subgroup_size() const { return lanes_; }

  void upload(void* to, const void* from, size_t bytes) { queue_.memcpy(to, from, bytes); }

  template <class Kernel>
  void launch(int groups, const Kernel& kernel) {
    try {
      lanes_ == 32 ? submit<32>(groups, kernel) : submit<kMinSubgroupSize>(groups, kernel);
    } catch (...) {
      queue_.wait();  // An upload may still be reading memory that is about to be freed.
      throw;
    }
  }

  void download(void* to, const void* from, size_t bytes) {
    queue_.memcpy(to, from, bytes);
    queue_.wait_and_throw();
  }

 private:
  template <int kLanes, class Kernel>
  void submit(int groups, const Kernel& kernel) {
    queue_.submit([&](sycl::handler& handler) {
      const sycl::local_accessor<uint64_t> local(kLocalBytes / sizeof(uint64_t), handler);
      const sycl::nd_range<1> range(static_cast<size_t>(groups) * kGroupSize, kGroupSize);
      handler.parallel_for(range, [=](sycl::nd_item<1> item) [[sycl::reqd_sub_group_size(kLanes)]] {
        kernel(WorkGroup<kLanes>{item, &local[0]});
      });
    });
  }

  sycl::queue& queue_;
  int lanes_;
};

}  // namespace

std::vector<Summary<double>> Launcher::compare(const std::vector<Comparison>& comparisons) const {
  return Backend(Device(*this), scratch).compare(comparisons);
}

Agreement Launcher::agreement(const Layout& layout) const {
  return Backend(Device(*this), scratch).agreement(layout);
}

void Launcher::capture(const Capture& job) const { Backend(Device(*this), scratch).capture(job); }

void Launcher::bootstrap(const Bootstrap& job) const {
  Backend(Device(*this), scratch).bootstrap(job);
}

size_t Launcher::scratch_bytes() { return sizeof(Scratch); }

}  // namespace pt::gpu
