/// @file
/// Compiles the public class templates for one backend.
#pragma once

#include <accel/detail/checkpoint/checkpoints-inl.hpp>
#include <accel/detail/comm/agreement-inl.hpp>
#include <accel/detail/comm/process_group-inl.hpp>
#include <accel/detail/data/uploader-inl.hpp>
#include <accel/detail/step/buckets-inl.hpp>
#include <accel/detail/step/data_parallel-inl.hpp>
#include <accel/detail/step/optimizers-inl.hpp>
#include <accel/detail/step/pass-inl.hpp>
#include <accel/detail/weights/weights-inl.hpp>

#ifndef ACCEL_COMPILED
#error "Compile accel's src/ with -DACCEL_COMPILED."
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): B is a type.
#define ACCEL_INSTANTIATE(B)                                                                                \
  template class accel::ProcessGroup<B>;                                                                    \
  template class accel::GradientBuckets<B>;                                                                 \
  template class accel::BackwardPass<B>;                                                                    \
  template class accel::DataParallel<B>;                                                                    \
  template class accel::Optimizer<B>;                                                                       \
  template class accel::AdamW<B>;                                                                           \
  template class accel::Sgd<B>;                                                                             \
  template class accel::Checkpoints<B>;                                                                     \
  template class accel::Uploader<B>;                                                                        \
  template accel::LoadReport accel::load_weights(accel::DataParallel<B>&, const std::string&,               \
                                                 const accel::LoadOptions&, accel::detail::Where);          \
  template void accel::save_weights(accel::DataParallel<B>&, const std::string&, const accel::SaveOptions&, \
                                    accel::detail::Where);                                                  \
  template void accel::detail::require_same(accel::ProcessGroup<B>&, std::string_view, std::string_view,    \
                                            const accel::detail::Caller&)
// NOLINTEND(bugprone-macro-parentheses)
