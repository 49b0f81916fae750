/// @file
/// A model's parameters and buffers as a file sees them: tied ones once, under the names that `rename` gives.
#pragma once

#include <accel/detail/step/weight_sync.hpp>
#include <accel/train/data_parallel.hpp>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace accel::detail {

struct ModelTensor {
  struct Alias {
    std::string name;  ///< In the file.
    std::vector<std::size_t> shape;
    std::string own_name;
  };

  StateTensor memory;
  bool is_buffer = false;
  std::vector<Alias> aliases = {};  ///< One, or more for tied parameters.

  [[nodiscard]] DataType type() const noexcept { return memory.header.type; }
  [[nodiscard]] TensorHeader header(const Alias& alias) const {
    return {alias.name, alias.shape, type(), memory.header.file_type};
  }
  [[nodiscard]] std::size_t size() const { return element_count(aliases[0]); }
};

/// Each parameter's, by position, and then the buffers'. One that is tied to an earlier one has no aliases, unless
/// `untied`, and nor has one to which `rename` gives no name.
template <Backend B>
std::vector<ModelTensor> list_tensors(DataParallel<B>& ddp,
                                      const std::function<std::string(const std::string&)>& rename,
                                      bool untied = false) {
  std::vector<ModelTensor> all;
  const auto add_alias = [&](ModelTensor& tensor, const std::string& own, const std::vector<std::size_t>& shape) {
    const std::string name = rename ? rename(own) : own;
    if (!name.empty() || !rename) tensor.aliases.push_back({name, shape, own});
  };
  for (const Parameter& parameter : ddp.parameters()) {
    const std::size_t first = ddp.engine().plan().tied_to[all.size()];
    all.push_back({ddp.weight_sync().store().tensor(first, {})});
    add_alias(untied ? all.back() : all[first], parameter.name, parameter.shape);
  }
  for (const StateTensor& buffer : buffer_tensors("", ddp.weight_sync().buffers(), ddp.adapter())) {
    all.push_back({buffer, true});
    add_alias(all.back(), buffer.header.name, buffer.header.shape);
  }
  return all;
}

/// What ranks must agree on, a line each.
inline std::string describe_names(const std::vector<ModelTensor>& tensors) {
  std::string text;
  for (const ModelTensor& tensor : tensors) {
    for (const auto& alias : tensor.aliases) text += cat('\'', alias.own_name, "' is '", alias.name, "'\n");
  }
  return text;
}

}  // namespace accel::detail
