/// @file
/// The bodies of GradientBuckets.
#pragma once

#include <accel/detail/step/engine.hpp>
#include <accel/train/buckets.hpp>

#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace accel {

template <Backend B>
GradientBuckets<B>::GradientBuckets(ProcessGroup<B>& group, std::vector<Parameter> parameters,
                                    const BucketOptions& options, ReduceOp op, detail::Where where)
    : engine_(std::make_unique<detail::StepEngine<B>>(group, std::move(parameters), options, op, where)) {
  detail::require(op == ReduceOp::mean || op == ReduceOp::sum, "GradientBuckets takes a mean or a sum, not ",
                  name_of(op), '.');
  detail::require(engine_->reducer().gain() == 1,
                  "a sum of f16 gradients could overflow where they are stored. Ask for the mean.");
  report_.unmarked.reserve(engine_->plan().parameters.size());
}

template <Backend B>
GradientBuckets<B>::~GradientBuckets() = default;

template <Backend B>
std::size_t GradientBuckets<B>::bucket_count() const noexcept {
  return engine_->plan().buckets.size();
}

template <Backend B>
void* GradientBuckets<B>::gradient(std::size_t parameter, DataType type) const {
  return engine_->gradient(parameter, type);
}

template <Backend B>
void GradientBuckets<B>::begin_pass(const PassOptions& options) {
  require_cleared("begin_pass");
  engine_->begin_pass(options.last);
}

template <Backend B>
void GradientBuckets<B>::mark(std::size_t parameter, Stream* stream, std::optional<const void*> address) {
  engine_->ready(parameter, stream, address);
}

template <Backend B>
void GradientBuckets<B>::finish() {
  require_cleared("finish");
  engine_->refuse_capture();
  engine_->serve_sweeps(true);
  engine_->finish(0, detail::DecideNothing{});
}

template <Backend B>
const GradientReport& GradientBuckets<B>::report() {
  detail::require(engine_->steps() > 0, engine_->group().who(), ": there is no report before the first finish().");
  const double* record = engine_->stats().read(engine_->steps() - 1);
  engine_->stats().decode(record, report_);
  report_.norm = std::sqrt(record[detail::Field::squared_norm]);
  return report_;
}

template <Backend B>
void GradientBuckets<B>::clear() {
  detail::require(engine_->is_reduced(), engine_->group().who(), ": clear() comes after finish(), once a step.");
  engine_->reducer().clear();
  engine_->end_step();
}

template <Backend B>
void GradientBuckets<B>::require_cleared(const char* call) const {
  detail::require(!engine_->is_reduced(), engine_->group().who(), ": ", call,
                  " found the last step's gradients still there. Call clear() after ",
                  "the update, and after a skipped one.");
}

}  // namespace accel
