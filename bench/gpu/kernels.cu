#include "kernels.hpp"

#include "../common/internals.hpp"

#include <accel/core/random.hpp>
#include <accel/device/cuda/kernels.cuh>

#include <type_traits>

namespace bench {

using namespace bench::kernels;
using accel::AnyPointer;

struct Randomize {
  AnyPointer to;
  accel::KeyedRandom random;
  float low;
  float high;

  __device__ void operator()(std::size_t i) const {
    PortableLanes{1}.store(to, i, low + (high - low) * random.uniform(i));
  }
};

struct Delay {
  std::int64_t nanoseconds;

  __device__ void operator()(std::size_t /*only*/) const {
    std::int64_t end = 0;
    WriteTimestamp{&end, nanoseconds}(0);
    for (std::int64_t time = 0; time < end;) WriteTimestamp{&time, 0}(0);
  }
};

struct StripedLanes {
  using Float = Float8;

  [[nodiscard]] __device__ Float load(AnyPointer from, std::size_t first) const {
    return from.type == accel::DataType::f32 ? load_as<float>(from, first) : load_as<__nv_bfloat16>(from, first);
  }

  __device__ void store(AnyPointer to, std::size_t first, const Float& value) const {
    to.type == accel::DataType::f32 ? store_as<float>(to, first, value) : store_as<__nv_bfloat16>(to, first, value);
  }

 private:
  template <class T>
  struct alignas(4 * sizeof(T)) Run {
    T item[4];
  };

  template <class T>
  __device__ static Run<T>& run_of(AnyPointer base, std::size_t first, unsigned which) {
    return static_cast<Run<T>*>(base.address)[first / 4 - threadIdx.x + which * block_threads];
  }

  template <class T>
  __device__ static Float load_as(AnyPointer from, std::size_t first) {
    Float value;
    for (unsigned which = 0; which < 2; ++which) {
      const Run<T> run = run_of<T>(from, first, which);
      for (unsigned i = 0; i < 4; ++i) value.lane[4 * which + i] = static_cast<float>(run.item[i]);
    }
    return value;
  }

  template <class T>
  __device__ static void store_as(AnyPointer to, std::size_t first, const Float& value) {
    for (unsigned which = 0; which < 2; ++which) {
      Run<T> run;
      for (unsigned i = 0; i < 4; ++i) run.item[i] = static_cast<T>(value.lane[4 * which + i]);
      run_of<T>(to, first, which) = run;
    }
  }
};

template <class Kernel>
struct Striped {
  Kernel kernel;

  struct Tile {
    std::invoke_result_t<Kernel, std::size_t> tile;
    std::size_t size;

    __device__ auto operator()(const CudaLanes& /*usual*/, std::size_t i) const { return tile(StripedLanes{}, i); }
  };

  __device__ Tile operator()(std::size_t t) const {
    const auto tile = kernel(t);
    return {tile, tile.size};
  }
};

void randomize(accel::Cuda::Stream& stream, AnyPointer to, std::size_t count, float low, float high,
               std::uint64_t seed) {
  stream.for_each(count, Randomize{to, accel::KeyedRandom({.seed = seed}), low, high});
}

void delay(accel::Cuda::Stream& stream, double seconds) {
  stream.for_each(1, Delay{static_cast<std::int64_t>(seconds * 1e9)});
}

template <class Kernel>
void run_striped(accel::Cuda::Stream& stream, std::size_t tiles, const Kernel& kernel, [[maybe_unused]] double* sums) {
  if constexpr (std::is_same_v<Kernel, SquareGradients>) {
    stream.reduce_tiles(tiles, Striped<Kernel>{kernel}, sums);
  } else {
    stream.for_each_tile(tiles, Striped<Kernel>{kernel});
  }
}

template void run_striped(accel::Cuda::Stream&, std::size_t, const PackGradients&, double*);
template void run_striped(accel::Cuda::Stream&, std::size_t, const UnpackGradients&, double*);
template void run_striped(accel::Cuda::Stream&, std::size_t, const SquareGradients&, double*);
template void run_striped(accel::Cuda::Stream&, std::size_t, const Update<AdamWKind>&, double*);
template void run_striped(accel::Cuda::Stream&, std::size_t, const Update<SgdKind>&, double*);

}  // namespace bench
