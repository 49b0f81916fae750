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

/// Where this rank's module and batches must be.
template <Backend B>
[[nodiscard]] torch::Device torch_device(const ProcessGroup<B>& group) {
  return detail::device_of(group);
}

/// Every rank gets the reduction of all ranks' `tensor`, in place.
template <Backend B>
void all_reduce(ProcessGroup<B>& group, const torch::Tensor& tensor, ReduceOp op = ReduceOp::sum,
                detail::Where where = detail::Where::current()) {
  detail::in_place(group, tensor, [&](const torch::Tensor& dense) {
    detail::with_elements(dense, [&]<class T>(T* /*data*/) {
      detail::with_views<T>(group, [&](auto data, auto&... on) { group.all_reduce(data, op, on..., where); }, dense);
    });
  });
}

/// Every rank gets the values of `root`'s tensor, in place.
template <Backend B>
void broadcast(ProcessGroup<B>& group, const torch::Tensor& tensor, int root = 0,
               detail::Where where = detail::Where::current()) {
  detail::in_place(group, tensor, [&](const torch::Tensor& dense) {
    detail::with_views<std::uint8_t>(
        group, [&](auto data, auto&... on) { group.broadcast(data, root, on..., where); }, dense);
  });
}

/// All ranks' tensors, which have one shape, along a new first dimension.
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

/// The first dimension has an item for each rank, and rank r gets the reduction of item r.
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

/// Every rank's tensor, whatever its shape, by rank and on the CPU. With a `root`, the others get nothing.
template <Backend B>
[[nodiscard]] std::vector<torch::Tensor> gather(ProcessGroup<B>& group, const torch::Tensor& tensor,
                                                std::optional<int> root = {},
                                                detail::Where where = detail::Where::current()) {
  return detail::decode_tensors(group.gather(detail::encode_tensor(detail::row_major(group, tensor)), root, where));
}

/// As the other `gather_for_eval`, for a tensor of any shape for each sample. The results are on the CPU.
template <Backend B>
[[nodiscard]] std::vector<torch::Tensor> gather_for_eval(ProcessGroup<B>& group, const EvalShard& shard,
                                                         const std::vector<torch::Tensor>& outputs,
                                                         const GatherOptions& options = {},
                                                         detail::Where where = detail::Where::current()) {
  return detail::decode_tensors(gather_for_eval(group, shard, detail::encode_samples(group, outputs), options, where));
}

/// The same for a row of `outputs` for each sample. A rank with no sample may pass an undefined tensor, and one that
/// `root` leaves out gets an empty one.
template <Backend B>
[[nodiscard]] torch::Tensor gather_for_eval(ProcessGroup<B>& group, const EvalShard& shard,
                                            const torch::Tensor& outputs, const GatherOptions& options = {},
                                            detail::Where where = detail::Where::current()) {
  return detail::stack_samples(gather_for_eval(group, shard, detail::rows_of(outputs), options, where));
}

/// The same two for a loader that is not accel's.
template <Backend B>
[[nodiscard]] Gathered<torch::Tensor> gather_for_eval(ProcessGroup<B>& group, const std::vector<std::size_t>& indices,
                                                      const std::vector<torch::Tensor>& outputs,
                                                      const GatherOptions& options = {},
                                                      detail::Where where = detail::Where::current()) {
  auto all = gather_for_eval(group, indices, detail::encode_samples(group, outputs), options, where);
  return {std::move(all.indices), detail::decode_tensors(all.outputs)};
}
template <Backend B>
[[nodiscard]] Gathered<torch::Tensor> gather_for_eval(ProcessGroup<B>& group, const std::vector<std::size_t>& indices,
                                                      const torch::Tensor& outputs, const GatherOptions& options = {},
                                                      detail::Where where = detail::Where::current()) {
  return gather_for_eval(group, indices, detail::rows_of(outputs), options, where);
}

}  // namespace accel
