/// @file
/// A GPU thread's eight lanes, moved by 16-byte accesses: two for f32, one for f16 or bf16. A short or misaligned
/// group of lanes goes element by element, with the same results.
#pragma once

#include <accel/detail/device/simd.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <cstddef>
#include <cstdint>

namespace accel::detail {

struct CudaLanes {
  using Float = Float8;

  std::size_t count = lane_count;

  [[nodiscard]] __device__ Float load(AnyPointer from, std::size_t first) const noexcept {
    const void* address = address_of(from, first);
    if (!is_whole(address)) return PortableLanes{count}.load(from, first);
    Float value;
    const Words low = read(address, 0);
    if (from.type == DataType::f32) {
      const Words high = read(address, 1);
      for (int i = 0; i < 4; ++i) {
        value.lane[i] = __uint_as_float(low.word[i]);
        value.lane[i + 4] = __uint_as_float(high.word[i]);
      }
    } else if (from.type == DataType::f16) {
      for (int i = 0; i < 8; ++i) {
        value.lane[i] = __half2float(__half_raw{static_cast<std::uint16_t>(low.word[i / 2] >> (i % 2 * 16))});
      }
    } else {
      for (int i = 0; i < 8; ++i) value.lane[i] = __uint_as_float(low.word[i / 2] >> (i % 2 * 16) << 16U);
    }
    return value;
  }

  __device__ void store(AnyPointer to, std::size_t first, const Float& value) const noexcept {
    void* address = address_of(to, first);
    if (!is_whole(address)) return PortableLanes{count}.store(to, first, value);
    Words low;
    if (to.type == DataType::f32) {
      Words high;
      for (int i = 0; i < 4; ++i) {
        low.word[i] = __float_as_uint(value.lane[i]);
        high.word[i] = __float_as_uint(value.lane[i + 4]);
      }
      write(address, 1, high);
    } else if (to.type == DataType::f16) {
      for (int i = 0; i < 4; ++i)
        low.word[i] = pack<__half2_raw>(__floats2half2_rn(value.lane[2 * i], value.lane[2 * i + 1]));
    } else {
      for (int i = 0; i < 4; ++i) {
        low.word[i] = pack<__nv_bfloat162_raw>(__floats2bfloat162_rn(value.lane[2 * i], value.lane[2 * i + 1]));
      }
    }
    write(address, 0, low);
  }

 private:
  struct Words {
    unsigned word[4];
  };

  __device__ static void* address_of(AnyPointer base, std::size_t first) noexcept {
    return static_cast<char*>(base.address) + first * (base.type == DataType::f32 ? 4 : 2);
  }

  [[nodiscard]] __device__ bool is_whole(const void* address) const noexcept {
    return count == lane_count && reinterpret_cast<std::uintptr_t>(address) % sizeof(uint4) == 0;
  }

  __device__ static Words read(const void* address, int index) noexcept {
    const uint4 vector = static_cast<const uint4*>(address)[index];
    return {{vector.x, vector.y, vector.z, vector.w}};
  }

  __device__ static void write(void* address, int index, const Words& words) noexcept {
    static_cast<uint4*>(address)[index] = {words.word[0], words.word[1], words.word[2], words.word[3]};
  }

  template <class Pair>
  __device__ static unsigned pack(Pair pair) noexcept {
    return pair.x | static_cast<unsigned>(pair.y) << 16U;
  }
};

}  // namespace accel::detail
