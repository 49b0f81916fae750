/// @file
/// A group's device and stream in libtorch's terms, and libtorch's element types in accel's.
#pragma once

#include <accel/comm/process_group.hpp>

#include <torch/types.h>
#include <optional>
#include <string_view>

// Only a CUDA build of libtorch has this header.
#if defined(ACCEL_WITH_NCCL) && __has_include(<c10/cuda/impl/cuda_cmake_macros.h>)
#include <c10/cuda/CUDAStream.h>
#define ACCEL_TORCH_HAS_CUDA
#endif

namespace accel::detail {

template <Backend B>
torch::Device device_of([[maybe_unused]] const ProcessGroup<B>& group) {
  if constexpr (B::Device::host_memory) {
    return torch::kCPU;
  } else {
#ifdef ACCEL_TORCH_HAS_CUDA
    return {torch::kCUDA, static_cast<c10::DeviceIndex>(group.device().index())};
#else
    throw DeviceError(cat(group.who(), " has a GPU, but the program was built with a libtorch for CPUs only. ",
                          "Build it with a CUDA build of libtorch, or set ACCEL_BACKEND=shm."));
#endif
  }
}

/// libtorch's current stream, unless it is the one that the group computes on.
template <Backend B>
std::optional<typename B::Device::Stream> other_stream(ProcessGroup<B>& group) {
  if constexpr (B::Device::host_memory) {
    require(group.stream().is_inline(), group.who(), ": libtorch computes on the calling thread, so the group must ",
            "too. Turn compute_worker off.");
  } else {
#ifdef ACCEL_TORCH_HAS_CUDA
    cudaStream_t current = c10::cuda::getCurrentCUDAStream(device_of(group).index()).stream();
    if (current != group.stream().get()) return group.device().adopt(current);
#endif
  }
  return std::nullopt;
}

/// Makes the group compute on libtorch's current stream. Only a change of stream makes the host wait.
template <Backend B>
void follow_stream(ProcessGroup<B>& group) {
  if (auto stream = other_stream(group)) group.set_stream(std::move(*stream));
}

inline std::optional<DataType> own_type(torch::ScalarType type) noexcept {
  switch (type) {
    case torch::kFloat: return DataType::f32;
    case torch::kDouble: return DataType::f64;
    case torch::kHalf: return DataType::f16;
    case torch::kBFloat16: return DataType::bf16;
    case torch::kInt: return DataType::i32;
    case torch::kLong: return DataType::i64;
    case torch::kByte: return DataType::u8;
    default: return std::nullopt;
  }
}

/// What safetensors calls one of the other types, or nothing.
inline std::string_view file_type(torch::ScalarType type) noexcept {
  switch (type) {
    case torch::ScalarType::Bool: return "BOOL";
    case torch::ScalarType::Char: return "I8";
    case torch::ScalarType::Short: return "I16";
    case torch::ScalarType::UInt16: return "U16";
    case torch::ScalarType::UInt32: return "U32";
    case torch::ScalarType::UInt64: return "U64";
    case torch::ScalarType::ComplexFloat: return "C64";
    case torch::ScalarType::Float8_e4m3fn: return "F8_E4M3";
    case torch::ScalarType::Float8_e5m2: return "F8_E5M2";
    case torch::ScalarType::Float8_e4m3fnuz: return "F8_E4M3FNUZ";
    case torch::ScalarType::Float8_e5m2fnuz: return "F8_E5M2FNUZ";
    default: return {};
  }
}

/// "Float [64, 3] on cpu".
inline std::string describe_torch(const torch::Tensor& tensor) {
  return c10::str(tensor.scalar_type(), ' ', tensor.sizes(), " on ", tensor.device());
}

}  // namespace accel::detail

#undef ACCEL_TORCH_HAS_CUDA
