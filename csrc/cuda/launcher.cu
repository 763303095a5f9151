#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "gpu/backend.h"
#include "gpu/launcher.h"

namespace pt::gpu {
namespace {

constexpr int kWarpSize = 32;

struct Block {
  void* shared;

  __device__ int index() const { return blockIdx.x; }
  __device__ int thread() const { return threadIdx.x; }
  __device__ int subgroup_size() const { return kWarpSize; }
  __device__ void barrier() const { __syncthreads(); }
  __device__ uint32_t shuffle_xor(uint32_t word, int lane_mask) const {
    return __shfl_xor_sync(0xffffffffu, word, lane_mask);
  }
  __device__ void* local_memory() const { return shared; }
};

template <class Kernel>
__global__ void __launch_bounds__(kGroupSize, Kernel::kGroupsPerUnit)
    run(const __grid_constant__ Kernel kernel) {
  __shared__ uint64_t shared[kLocalBytes / sizeof(uint64_t)];
  kernel(Block{shared});
}

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  throw std::runtime_error(std::string("CUDA error in a comparison kernel: ") +
                           cudaGetErrorString(status));
}

// This copy of the runtime is linked statically. It works in the device's primary context, as
// torch's copy does, so the two share memory and streams.
class Device {
 public:
  explicit Device(const Launcher& launcher)
      : stream_(reinterpret_cast<cudaStream_t>(launcher.stream)) {
    check(cudaSetDevice(launcher.device));
    check(cudaDeviceGetAttribute(&units_, cudaDevAttrMultiProcessorCount, launcher.device));
    // A graph would record the launches and not run them.
    cudaStreamCaptureStatus capture;
    check(cudaStreamIsCapturing(stream_, &capture));
    if (capture != cudaStreamCaptureStatusNone) {
      throw std::runtime_error("Tensors cannot be compared while a CUDA graph is being captured");
    }
  }

  int units() const { return units_; }
  int subgroup_size() const { return kWarpSize; }

  void upload(void* to, const void* from, size_t bytes) const {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream_));
  }

  template <class Kernel>
  void launch(int groups, const Kernel& kernel) const {
    run<<<groups, kGroupSize, 0, stream_>>>(kernel);
    check(cudaGetLastError());
  }

  void download(void* to, const void* from, size_t bytes) const {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_));
    check(cudaStreamSynchronize(stream_));
  }

 private:
  cudaStream_t stream_;
  int units_ = 0;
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
