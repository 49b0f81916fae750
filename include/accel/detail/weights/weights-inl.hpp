/// @file
/// The bodies of `load_weights` and `save_weights`.
#pragma once

#include <accel/detail/comm/agreement.hpp>
#include <accel/detail/step/engine.hpp>
#include <accel/detail/step/status_feed.hpp>
#include <accel/detail/weights/loader.hpp>
#include <accel/detail/weights/saver.hpp>
#include <accel/train/weights.hpp>

#include <string>
#include <utility>

namespace accel {

template <Backend B>
LoadReport load_weights(DataParallel<B>& ddp, const std::string& path, const LoadOptions& options,
                        detail::Where where) {
  detail::StepEngine<B>& engine = ddp.engine();
  engine.require_turn(engine.phase() == detail::StepPhase::idle, "load_weights");
  engine.units().require_closed("load_weights()");
  detail::follow_module(ddp.adapter());
  const detail::Caller caller = engine.caller(where);
  auto tensors = detail::list_tensors(ddp, options.rename);
  std::erase_if(tensors, [](const detail::ModelTensor& tensor) { return tensor.aliases.empty(); });
  detail::require_same(ddp.group(), "the weights to load",
                       detail::cat(detail::describe_names(tensors), "partial = ", options.partial), caller);
  return detail::WeightLoader<B>(ddp, std::move(tensors), caller).load(path, options.partial);
}

template <Backend B>
void save_weights(DataParallel<B>& ddp, const std::string& path, const SaveOptions& options, detail::Where where) {
  detail::StepEngine<B>& engine = ddp.engine();
  engine.require_turn(!engine.is_reduced(), "save_weights");
  ddp.feed().require_outside("save_weights()");
  detail::follow_module(ddp.adapter());
  auto tensors = detail::list_tensors(ddp, options.rename, ddp.adapter() != nullptr);
  detail::WeightSaver<B>(ddp.group(), std::move(tensors), options, engine.caller(where)).save(path);
}

}  // namespace accel
