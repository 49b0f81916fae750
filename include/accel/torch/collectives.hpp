/// @file
/// Collectives on libtorch's tensors, of any layout. On a GPU those that return no list are ordered on libtorch's
/// current stream, and the host does not wait. Tensors on the CPU work with any backend. Autograd sees none of this.
#pragma once

#include <accel/data/gather.hpp>
#include <accel/detail/torch/tensor_bytes.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace accel {

/// The device of this rank. Move the module and each batch to it.
template <Backend B>
[[nodiscard]] torch::Device torch_device(const ProcessGroup<B>& group) {
  return detail::device_of(group);
}

/// Combines all ranks' `tensor` element by element, and replaces each with the result.
template <Backend B>
void all_reduce(ProcessGroup<B>& group, const torch::Tensor& tensor, ReduceOp op = ReduceOp::sum,
                detail::Where where = detail::Where::current()) {
  detail::in_place(group, tensor, [&](const torch::Tensor& dense) {
    detail::with_elements(dense, [&]<class T>(T* /*data*/) {
      detail::with_views<T>(group, [&](auto data, auto&... on) { group.all_reduce(data, op, on..., where); }, dense);
    });
  });
}

/// Copies the `tensor` of the rank `root` into every other rank's.
template <Backend B>
void broadcast(ProcessGroup<B>& group, const torch::Tensor& tensor, int root = 0,
               detail::Where where = detail::Where::current()) {
  detail::in_place(group, tensor, [&](const torch::Tensor& dense) {
    detail::with_views<std::uint8_t>(
        group, [&](auto data, auto&... on) { group.broadcast(data, root, on..., where); }, dense);
  });
}

/// Returns all ranks' tensors, stacked along a new first dimension. They must have the same shape.
template <Backend B>
[[nodiscard]] torch::Tensor all_gather(ProcessGroup<B>& group, const torch::Tensor& tensor,
                                       detail::Where where = detail::Where::current()) {
  const torch::Tensor mine = detail::row_major(group, tensor);
  std::vector<std::int64_t> shape = mine.sizes().vec();
  shape.insert(shape.begin(), group.size());
  torch::Tensor all = torch::empty(shape, mine.options());
  detail::with_views<std::uint8_t>(
      group, [&](auto send, auto receive, auto&... on) { group.all_gather(send, receive, on..., where); }, mine, all);
  return all;
}

/// Combines all ranks' `tensor`, and returns item r of the result on rank r. The first dimension must have one item for
/// each rank.
template <Backend B>
[[nodiscard]] torch::Tensor reduce_scatter(ProcessGroup<B>& group, const torch::Tensor& tensor,
                                           ReduceOp op = ReduceOp::sum,
                                           detail::Where where = detail::Where::current()) {
  const torch::Tensor all = detail::row_major(group, tensor);
  detail::require(all.dim() > 0 && all.size(0) == group.size(), group.who(), ": reduce_scatter at ", where,
                  " was given ", detail::describe_torch(all), ". Its first dimension must be the rank count, ",
                  group.size(), '.');
  torch::Tensor mine = torch::empty(all.sizes().slice(1), all.options());
  detail::with_elements(all, [&]<class T>(T* /*data*/) {
    detail::with_views<T>(
        group, [&](auto send, auto receive, auto&... on) { group.reduce_scatter(send, receive, op, on..., where); },
        all, mine);
  });
  return mine;
}

/// Returns every rank's tensor, whatever its shape, on the CPU. With a `root`, the other ranks get an empty result.
template <Backend B>
[[nodiscard]] std::vector<torch::Tensor> gather(ProcessGroup<B>& group, const torch::Tensor& tensor,
                                                std::optional<int> root = {},
                                                detail::Where where = detail::Where::current()) {
  return detail::decode_tensors(group.gather(detail::encode_tensor(detail::row_major(group, tensor)), root, where));
}

/// Collects all ranks' outputs, with each sample once and in the order of the data set. `outputs` has a tensor of any
/// shape for each of `shard.indices()`. The results are on the CPU.
template <Backend B>
[[nodiscard]] std::vector<torch::Tensor> gather_for_eval(ProcessGroup<B>& group, const EvalShard& shard,
                                                         const std::vector<torch::Tensor>& outputs,
                                                         const GatherOptions& options = {},
                                                         detail::Where where = detail::Where::current()) {
  return detail::decode_tensors(gather_for_eval(group, shard, detail::encode_samples(group, outputs), options, where));
}

/// The same for one tensor with a row for each sample. A rank with no sample may pass an undefined tensor. With a
/// `root` in the options, the other ranks get an empty one.
template <Backend B>
[[nodiscard]] torch::Tensor gather_for_eval(ProcessGroup<B>& group, const EvalShard& shard,
                                            const torch::Tensor& outputs, const GatherOptions& options = {},
                                            detail::Where where = detail::Where::current()) {
  return detail::stack_samples(gather_for_eval(group, shard, detail::rows_of(outputs), options, where));
}

/// The same for a loader of your own, with a tensor for each of the samples `indices`.
template <Backend B>
[[nodiscard]] Gathered<torch::Tensor> gather_for_eval(ProcessGroup<B>& group, const std::vector<std::size_t>& indices,
                                                      const std::vector<torch::Tensor>& outputs,
                                                      const GatherOptions& options = {},
                                                      detail::Where where = detail::Where::current()) {
  auto all = gather_for_eval(group, indices, detail::encode_samples(group, outputs), options, where);
  return {std::move(all.indices), detail::decode_tensors(all.outputs)};
}

/// The same for a loader of your own, with a row for each of the samples `indices`.
template <Backend B>
[[nodiscard]] Gathered<torch::Tensor> gather_for_eval(ProcessGroup<B>& group, const std::vector<std::size_t>& indices,
                                                      const torch::Tensor& outputs, const GatherOptions& options = {},
                                                      detail::Where where = detail::Where::current()) {
  return gather_for_eval(group, indices, detail::rows_of(outputs), options, where);
}

}  // namespace accel
