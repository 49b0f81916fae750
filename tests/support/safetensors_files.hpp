/// @file
/// Makes safetensors files without the library's writer.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace test {

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string safetensors_with_header(const std::string& header, const std::string& data = "") {
  return bytes_of<std::uint64_t>({header.size()}) + header + data;
}

struct FileTensor {
  std::string name;
  std::string dtype;
  std::string shape;  ///< Such as "2,3".
  std::string data;
};

inline FileTensor f32_tensor(const std::string& name, const std::vector<float>& values) {
  return {name, "F32", std::to_string(values.size()), bytes_of(values)};
}

inline std::string safetensors_of(const std::vector<FileTensor>& tensors, const std::string& metadata = "{}") {
  std::string header = R"({"__metadata__":)" + metadata;
  std::string data;
  for (const FileTensor& tensor : tensors) {
    header += ",\"" + tensor.name + R"(":{"dtype":")" + tensor.dtype + R"(","shape":[)" + tensor.shape +
              R"(],"data_offsets":[)" + std::to_string(data.size()) + ',';
    data += tensor.data;
    header += std::to_string(data.size()) + "]}";
  }
  return safetensors_with_header(header + '}', data);
}

}  // namespace test
