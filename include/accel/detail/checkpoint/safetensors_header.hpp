/// @file
/// Writes and parses the header of a safetensors file, which follows its own length in 8 bytes. It is a JSON object
/// with `__metadata__`, and with each tensor's type, shape and place in the data after the header.
#pragma once

#include <accel/core/element.hpp>
#include <accel/detail/base/json.hpp>
#include <accel/detail/base/sort.hpp>
#include <accel/detail/step/state.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

inline constexpr std::size_t max_header_bytes = 100'000'000;  // That of safetensors.

/// These bound the memory that a header or an index takes once it is parsed. A matrix is 8 JSON values.
struct HeaderLimits {
  std::size_t values = 2'000'000;
  std::size_t dimensions = 64;
};

struct StoredType {
  std::string_view name;
  std::size_t bits;
};

/// All that safetensors knows. It begins with accel's own, in the order of DataType.
inline constexpr std::array<StoredType, 22> stored_types{{
    {"F32", 32},    {"F64", 64},        {"F16", 16},        {"BF16", 16},   {"I32", 32},    {"I64", 64},
    {"U8", 8},      {"BOOL", 8},        {"I8", 8},          {"I16", 16},    {"U16", 16},    {"U32", 32},
    {"U64", 64},    {"C64", 64},        {"F4", 4},          {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F8_E4M3", 8},
    {"F8_E5M2", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F8_E8M0", 8},
}};

struct StoredTensor {
  std::string name;
  std::vector<std::size_t> shape;
  const StoredType* type = nullptr;
  std::size_t begin = 0;  ///< In the data.
  std::size_t end = 0;
  std::size_t file = 0;  ///< Which of a model's files has it.

  [[nodiscard]] std::optional<DataType> own_type() const noexcept {
    for (std::size_t i = 0; i <= static_cast<std::size_t>(DataType::u8); ++i) {
      if (type->name == stored_types[i].name) return static_cast<DataType>(i);
    }
    return std::nullopt;
  }
};

using Metadata = std::vector<std::pair<std::string, std::string>>;

struct SafetensorsHeader {
  Metadata metadata;
  std::vector<StoredTensor> tensors;  ///< In the order of their data, which has no gaps.

  [[nodiscard]] std::size_t data_bytes() const noexcept { return tensors.empty() ? 0 : tensors.back().end; }
};

inline const std::string* find_value(const Metadata& metadata, std::string_view key) noexcept {
  for (const auto& entry : metadata) {
    if (entry.first == key) return &entry.second;
  }
  return nullptr;
}

/// Keeps the order of both lists, and pads to a multiple of 8 bytes.
inline std::string encode_safetensors(const Metadata& metadata, const std::vector<TensorHeader>& tensors) {
  std::string text = R"({"__metadata__":{)";
  for (const auto& [key, value] : metadata)
    text += cat(text.back() == '{' ? "" : ",", json_string(key), ':', json_string(value));
  text += '}';
  std::size_t at = 0;
  for (const TensorHeader& tensor : tensors) {
    const std::string_view own = stored_types[static_cast<std::size_t>(tensor.type)].name;
    text += cat(',', json_string(tensor.name), R"(:{"dtype":")", tensor.file_type.empty() ? own : tensor.file_type,
                R"(","shape":[)");
    for (const std::size_t extent : tensor.file_shape()) text += cat(text.back() == '[' ? "" : ",", extent);
    text += cat(R"(],"data_offsets":[)", at, ',', at + tensor.bytes(), "]}");
    at += tensor.bytes();
  }
  text += '}';
  text.resize(round_up(text.size(), 8), ' ');
  require(text.size() <= max_header_bytes, "the names of ", tensors.size(),
          " tensors do not fit in a safetensors header of 100 MB. Join small tensors into larger ones.");
  return text;
}

/// A header as it stands in a file.
inline std::string with_length(std::string_view header) {
  const auto length = bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
  return cat(std::string_view(length.data(), length.size()), header);
}

class SafetensorsDecoder {
 public:
  /// `file` names it in messages.
  explicit SafetensorsDecoder(std::string file, HeaderLimits limits = {}) : file_(std::move(file)), limits_(limits) {}

  [[nodiscard]] SafetensorsHeader decode(std::string_view text) const {
    const Json root = parse_json(text, "the header of " + file_, {.bytes = max_header_bytes, .values = limits_.values});
    expect(root.kind == Json::Kind::object, "it is not a JSON object");
    SafetensorsHeader header;
    for (const Json& item : root.items) {
      if (item.key != "__metadata__") {
        header.tensors.push_back(tensor(item));
      } else if (item.kind != Json::Kind::null) {
        header.metadata = metadata(item);
      }
    }
    sort_by(header.tensors, [](const StoredTensor& one) { return std::pair(one.begin, one.end); });
    std::size_t at = 0;
    for (const StoredTensor& one : header.tensors) {
      expect(one.begin == at, "the data of ", quote(one.name),
             one.begin < at ? " overlaps another's" : " follows a gap");
      at = one.end;
    }
    return header;
  }

 private:
  [[nodiscard]] Metadata metadata(const Json& object) const {
    expect(object.kind == Json::Kind::object, "__metadata__ is not an object");
    Metadata entries;
    for (const Json& item : object.items) {
      expect(item.kind == Json::Kind::string, "the metadata ", quote(item.key), " is not a string");
      entries.emplace_back(item.key, item.text);
    }
    return entries;
  }

  [[nodiscard]] StoredTensor tensor(const Json& item) const {
    const std::string name = quote(item.key);
    const Json* const type = item.find("dtype");
    expect(type != nullptr, name, " has no dtype");
    StoredTensor found{item.key, numbers(item, "shape")};
    for (const StoredType& known : stored_types) {
      if (known.name == type->text) found.type = &known;
    }
    expect(found.type != nullptr, name, " has the unknown dtype ", quote(type->text));
    expect(found.shape.size() <= limits_.dimensions, name, " has more than ", limits_.dimensions, " dimensions");
    std::size_t count = 1;
    for (const std::size_t extent : found.shape) {
      expect(!__builtin_mul_overflow(count, extent, &count) && count <= std::size_t{1} << 48U, name,
             " has more than 2^48 elements");
    }
    const std::vector<std::size_t> offsets = numbers(item, "data_offsets");
    expect(offsets.size() == 2 && offsets[0] <= offsets[1], name, " has no valid data_offsets");
    found.begin = offsets[0];
    found.end = offsets[1];
    const std::size_t bits = count * found.type->bits;
    expect(bits % 8 == 0 && bits / 8 == found.end - found.begin, describe_tensor(found), ' ', found.type->name,
           " does not take the ", found.end - found.begin, " bytes that it is given");
    return found;
  }

  [[nodiscard]] std::vector<std::size_t> numbers(const Json& item, std::string_view key) const {
    const Json* const list = item.find(key);
    expect(list != nullptr && list->kind == Json::Kind::array, quote(item.key), " has no ", key);
    std::vector<std::size_t> values;
    for (const Json& element : list->items) {
      const auto value = element.number<std::size_t>();
      if (!value) refuse({quote(item.key), " has no valid ", key});
      values.push_back(*value);
    }
    return values;
  }

  [[noreturn]] void refuse(std::initializer_list<TextPart> why) const {
    throw UsageError(cat(file_, " has no valid safetensors header: ", concatenate(why), '.'));
  }

  template <class... Parts>
  [[gnu::always_inline]] void expect(bool holds, const Parts&... why) const {
    if (!holds) refuse({why...});
  }

  std::string file_;
  HeaderLimits limits_;
};

}  // namespace accel::detail
