// The code of docs/weights.md.
#include <accel/ddp.hpp>

#include <cstddef>
#include <stdexcept>
#include <string>

namespace snippets::weights {

using Ddp = accel::DataParallel<accel::Shm>;

void load_and_save(Ddp& ddp) {
  accel::load_weights(ddp, "pretrained/model.safetensors");
  // ...
  accel::save_weights(ddp, "trained/model.safetensors");
}

void new_head(Ddp& ddp) {
  const auto name_in_file = [](const std::string& name) { return name == "head" ? "" : "encoder." + name; };
  const accel::LoadReport report = accel::load_weights(ddp, "pretrained", {.rename = name_in_file, .partial = true});
  if (!report.missing.empty()) throw std::runtime_error("the file lacks " + report.missing[0]);
}

void save_in_bf16(Ddp& ddp) {
  // Half the size of float weights.
  accel::save_weights(ddp, "trained", {.type = accel::DataType::bf16});
}

std::size_t vocabulary_size() {
  const accel::Safetensors file("pretrained");
  const std::size_t vocabulary = file.shape("encoder.embedding").value()[0];
  return vocabulary;
}

}  // namespace snippets::weights
