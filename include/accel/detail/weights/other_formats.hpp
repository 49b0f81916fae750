/// @file
/// Says what a file or a folder is, where it has been mistaken for safetensors.
#pragma once

#include <accel/detail/base/sort.hpp>
#include <accel/detail/checkpoint/input_file.hpp>
#include <accel/detail/weights/index.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

inline constexpr std::string_view pickle_advice =
    "accel reads only safetensors. Convert it in Python, with Transformers' save_pretrained or with "
    "safetensors.torch.save_file.";

/// A safetensors file can begin as a pickle does, so call this only for a file that is none.
inline void refuse_other_formats(const InputFile& file) {
  const std::string front = file.front(64);
  require(!front.empty(), file.name(), " is empty. Fetch it again.");
  require(!front.starts_with("version https://git-lfs"), file.name(),
          " is a Git LFS pointer, not the file that it stands for. Run `git lfs pull`, or fetch the model with the "
          "hub's own client.");
  const bool is_pickle = front[0] == '\x80' && front[1] >= 2 && front[1] <= 5;  // Its protocol.
  require(!is_pickle && !front.starts_with("PK\3\4"), file.name(),
          " is a pickle or a zip archive, as torch.save writes. ", pickle_advice);
  require(!front.starts_with("GGUF"), file.name(), " is a GGUF file. Fetch the model's safetensors.");
  require(!front.starts_with("<!") && !front.starts_with("<html"), file.name(),
          " is a web page. Fetch the file that it links to.");
}

/// For a folder of these `names`, which has neither a model's file nor its index.
[[noreturn]] inline void refuse_folder(const std::string& path, const std::vector<std::string>& names) {
  std::vector<std::string> others;
  for (const std::size_t i : order_by(names.size(), [&](std::size_t at) { return std::string_view(names[at]); })) {
    const std::string& name = names[i];
    require(name != "pytorch_model.bin" && name != "pytorch_model.bin.index.json", quote(path), " has ", name,
            " and no ", single_file_name, ". Its weights are a pickle, and ", pickle_advice);
    require(name != "snapshots", quote(path),
            " looks like a model in the hub's cache. Name a folder in its snapshots.");
    if ((name.ends_with(".safetensors") || name.ends_with(".safetensors.index.json")) && others.size() < 5)
      others.push_back(name);
  }
  throw UsageError(cat(quote(path), " has neither ", single_file_name, " nor ", index_file_name, ". ",
                       others.empty() ? "Name a model's folder or file."
                                      : cat("Name the file or index that you mean. It has ", listed(others), '.')));
}

}  // namespace accel::detail
