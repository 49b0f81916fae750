/// @file
/// Notices when ranks' weights have stopped being equal, by a hash of each tensor's bits, and says whose and which.
/// A check is begun in stream order and concluded later, so a periodic one never makes the host wait for new work.
#pragma once

#include <accel/detail/comm/executor.hpp>
#include <accel/detail/kernels/hash.hpp>
#include <accel/detail/step/weight_sync.hpp>
#include <accel/device/buffer.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace accel::detail {

template <Backend B>
class DriftCheck {
  using Device = typename B::Device;

 public:
  DriftCheck(ProcessGroup<B>& group, const BucketPlan& plan, WeightSync<B>& weights)
      : group_(group),
        plan_(plan),
        weights_(weights),
        ranks_(static_cast<std::size_t>(group.size())),
        count_(ranks_ > 1 ? plan.parameters.size() : 0),
        device_(group.device(), ranks_ * count_),
        host_(group.device(), ranks_ * count_),
        arrived_(group.device().make_event()),
        guard_(group) {}

  /// A collective call, on the weights as they are after `steps` steps.
  void begin(std::uint64_t steps, const Caller& caller) {
    conclude();
    if (count_ == 0) return;
    weights_.await_all();
    auto& stream = group_.stream();
    double* const mine = device_.data() + static_cast<std::size_t>(group_.rank()) * count_;
    for (std::size_t p = 0; p < count_; ++p) {
      const AnyPointer weights = plan_.tied_to[p] == p ? weights_.store().replicated(p) : AnyPointer();
      if (weights) stream.reduce(element_count(plan_.parameters[p]), HashElements{weights}, mine + p);
    }
    const Call call{.operation = Operation::all_gather,
                    .type = DataType::f64,
                    .count = count_,
                    .purpose = "the replica check",
                    .caller = caller};
    group_.executor().enqueue({call, mine, device_.data()}, stream);
    stream.copy(host_.data(), device_.data(), device_.size() * sizeof(double));
    stream.record(arrived_);
    steps_ = steps;
    open_ = true;
  }

  /// The `steps` of the newest check.
  [[nodiscard]] std::uint64_t begun_at() const noexcept { return steps_; }

  /// Waits for an open check, and throws the same NumericError on every rank if it found a difference.
  void conclude() {
    if (!std::exchange(open_, false)) return;
    group_.wait(arrived_);
    for (std::size_t p = 0; p < count_; ++p) {
      for (std::size_t rank = 1; rank < ranks_; ++rank) {
        if (hash(rank, p) != hash(0, p)) refuse(p);
      }
    }
  }

 private:
  [[nodiscard]] double hash(std::size_t rank, std::size_t p) const { return host_.data()[rank * count_ + p]; }

  /// The ranks that hold the commonest value are taken to be right.
  [[noreturn]] void refuse(std::size_t p) const {
    std::vector<int> usual;
    std::vector<int> odd;
    for (std::size_t candidate = 0; 2 * usual.size() < ranks_ && candidate < ranks_; ++candidate) {
      std::vector<int> same;
      std::vector<int> other;
      for (std::size_t rank = 0; rank < ranks_; ++rank) {
        (hash(rank, p) == hash(candidate, p) ? same : other).push_back(static_cast<int>(rank));
      }
      if (same.size() <= usual.size()) continue;
      usual = std::move(same);
      odd = std::move(other);
    }
    const GroupContext& context = group_.executor().context();
    throw NumericError(cat("replicas have drifted apart after ", counted(steps_, "step"), ": ",
                           quote(plan_.parameters[p].name), " on ", context.name_ranks(odd), " differs from ",
                           context.name_ranks(usual), ". Look for code that writes weights on some ranks only, an ",
                           "optimizer that is not deterministic, or faulty memory on ", context.host(odd[0]).name,
                           '.'));
  }

  ProcessGroup<B>& group_;
  const BucketPlan& plan_;
  WeightSync<B>& weights_;
  std::size_t ranks_;
  std::size_t count_;
  Buffer<double, Device> device_;  // By rank, then by parameter.
  PinnedBuffer<double, Device> host_;
  typename Device::Event arrived_;
  std::uint64_t steps_ = 0;
  bool open_ = false;
  StreamGuard<B> guard_;
};

}  // namespace accel::detail
