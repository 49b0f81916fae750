/// @file
/// libtorch's tensors as the views and the strings that accel's collectives take.
#pragma once

#include <accel/detail/torch/device.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <vector>

namespace accel::detail {

/// The tensor's values in row-major memory, which is its own if possible.
template <Backend B>
torch::Tensor row_major(const ProcessGroup<B>& group, const torch::Tensor& tensor) {
  require(tensor.defined() && tensor.layout() == torch::kStrided && !tensor.is_quantized(), group.who(),
          ": a collective was given a tensor that is undefined, sparse or quantized. Pass a dense one.");
  if (!tensor.is_cpu() && tensor.device() != device_of(group)) {
    throw UsageError(cat(group.who(), ": a collective was given a tensor on ", tensor.device().str(),
                         ". Move it to accel::torch_device(group), or to the CPU."));
  }
  return tensor.detach().resolve_conj().resolve_neg().contiguous();
}

template <Backend B, class Write>
void in_place(const ProcessGroup<B>& group, const torch::Tensor& tensor, const Write& write) {
  const torch::Tensor dense = row_major(group, tensor);
  write(dense);
  dense.data_ptr() == tensor.data_ptr() ? dense.unsafeGetTensorImpl()->bump_version()
                                        : (void)tensor.detach().copy_(dense);
}

/// Calls `visit` with a pointer of the tensor's type.
template <class Visit>
void with_elements(const torch::Tensor& tensor, const Visit& visit) {
  void* const data = tensor.data_ptr();
  switch (tensor.scalar_type()) {
    case torch::kFloat: return visit(static_cast<float*>(data));
    case torch::kDouble: return visit(static_cast<double*>(data));
    case torch::kHalf: return visit(static_cast<half*>(data));
    case torch::kBFloat16: return visit(static_cast<bfloat16*>(data));
    case torch::kInt: return visit(static_cast<std::int32_t*>(data));
    case torch::kLong: return visit(static_cast<std::int64_t*>(data));
    case torch::kByte: return visit(static_cast<std::uint8_t*>(data));
    default:
      throw UsageError(cat("a tensor of ", describe_torch(tensor), " cannot be reduced. Convert it to Float, Double, ",
                           "Half, BFloat16, Int, Long or Byte."));
  }
}

/// Calls `call` with a view of each tensor and then, if they are on a GPU, with the stream.
template <class T, Backend B, class Call, class... More>
void with_views(ProcessGroup<B>& group, const Call& call, const torch::Tensor& first, const More&... more) {
  const auto span = [](const torch::Tensor& one) {
    return std::span(static_cast<T*>(one.data_ptr()), one.nbytes() / sizeof(T));
  };
  if constexpr (!B::Device::host_memory) {
    if (!first.is_cpu()) {
      const auto on_device = [&](const torch::Tensor& one) {
        return DeviceSpan<T>(span(one).data(), span(one).size());
      };
      follow_stream(group);
      return call(on_device(first), on_device(more)..., group.stream());
    }
  }
  call(span(first), span(more)...);
}

/// The type, the number of dimensions and the shape, in 8 bytes each, and then the values.
inline std::string encode_tensor(const torch::Tensor& dense) {
  std::vector<std::int64_t> header{static_cast<std::int64_t>(dense.scalar_type()), dense.dim()};
  header.insert(header.end(), dense.sizes().begin(), dense.sizes().end());
  std::string bytes(reinterpret_cast<const char*>(header.data()), header.size() * sizeof(std::int64_t));
  return bytes.append(static_cast<const char*>(dense.cpu().const_data_ptr()), dense.nbytes());
}

template <Backend B>
std::vector<std::string> encode_samples(const ProcessGroup<B>& group, const std::vector<torch::Tensor>& samples) {
  std::vector<std::string> all;
  all.reserve(samples.size());
  for (const torch::Tensor& sample : samples) all.push_back(encode_tensor(row_major(group, sample)));
  return all;
}

template <class Bytes>
std::vector<torch::Tensor> decode_tensors(const std::vector<Bytes>& all) {
  std::vector<torch::Tensor> tensors;
  for (const Bytes& bytes : all) {
    const char* next = bytes.data();
    const auto number = [&] {
      std::int64_t value = 0;
      std::memcpy(&value, std::exchange(next, next + sizeof value), sizeof value);
      return value;
    };
    const auto type = static_cast<torch::ScalarType>(number());
    std::vector<std::int64_t> shape(static_cast<std::size_t>(number()));
    for (std::int64_t& extent : shape) extent = number();
    const torch::Tensor& tensor = tensors.emplace_back(torch::empty(shape, type));
    if (tensor.nbytes() > 0) std::memcpy(tensor.data_ptr(), next, tensor.nbytes());
  }
  return tensors;
}

/// On the CPU, after one copy.
inline std::vector<torch::Tensor> rows_of(const torch::Tensor& outputs) {
  if (!outputs.defined()) return {};
  require(outputs.dim() > 0, "gather_for_eval was given a single number. Pass a row for each sample.");
  return outputs.detach().cpu().unbind();
}

inline torch::Tensor stack_samples(const std::vector<torch::Tensor>& samples) {
  for (const torch::Tensor& sample : samples) {
    if (sample.sizes() == samples[0].sizes() && sample.dtype() == samples[0].dtype()) continue;
    throw UsageError(cat("gather_for_eval: the ranks' rows differ, such as ", describe_torch(samples[0]), " and ",
                         describe_torch(sample), ". For ragged outputs, pass a vector with a tensor for each sample."));
  }
  return samples.empty() ? torch::empty({0}) : torch::stack(samples);
}

}  // namespace accel::detail
