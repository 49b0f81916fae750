/// @file
/// A checkpoint's header, which is that of a safetensors file: its length in 8 bytes, then JSON.
/// docs/checkpoints.md gives the format. Every version begins with `header_start` and the checksum of the rest of the
/// header, so that damage is never mistaken for a newer version.
#pragma once

#include <accel/core/element.hpp>
#include <accel/detail/base/crc32.hpp>
#include <accel/detail/base/json.hpp>
#include <accel/detail/base/sort.hpp>
#include <accel/detail/step/state.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

inline constexpr std::uint64_t checkpoint_version = 1;
inline constexpr std::size_t max_header_bytes = 100'000'000;  // That of safetensors.
inline constexpr std::string_view header_start = R"({"__metadata__":{"accel.header_crc32":")";
inline constexpr std::array<std::string_view, 7> stored_type_names{"F32", "F64", "F16", "BF16", "I32", "I64", "U8"};

/// A file that is not as it was written. An earlier one may be.
class DamagedFile : public UsageError {
 public:
  using UsageError::UsageError;
};

struct Header {
  std::uint64_t steps = 0;
  std::string sampler;   ///< Settings that must not change, a line each.
  std::string settings;  ///< Those that may, with a notice.
  std::uint32_t data_crc = 0;
  std::vector<TensorHeader> tensors;  ///< In the order of their data.
};

inline std::string hex32(std::uint32_t value) {
  std::string digits(8, '0');
  for (std::size_t i = 8; i-- > 0; value >>= 4U) digits[i] = "0123456789abcdef"[value & 15U];
  return digits;
}

/// Without the 8 bytes of its length. That length is a multiple of 8, and does not depend on `data_crc`.
inline std::string encode_header(const Header& header) {
  std::string rest = cat(R"(","accel.format":")", checkpoint_version, R"(","accel.data_crc32":")",
                         hex32(header.data_crc), R"(","accel.steps":")", header.steps, R"(","accel.sampler":)",
                         json_string(header.sampler), R"(,"accel.settings":)", json_string(header.settings), '}');
  std::size_t at = 0;
  for (const TensorHeader& tensor : header.tensors) {
    rest += cat(',', json_string(tensor.name), R"(:{"dtype":")",
                stored_type_names[static_cast<std::size_t>(tensor.type)], R"(","shape":[)");
    for (const std::size_t extent : tensor.shape) rest += cat(rest.back() == '[' ? "" : ",", extent);
    rest += cat(R"(],"data_offsets":[)", at, ',', at + tensor.bytes(), "]}");
    at += tensor.bytes();
  }
  rest += '}';
  rest.resize(round_up(header_start.size() + rest.size(), 8) - header_start.size(), ' ');
  require(header_start.size() + 8 + rest.size() <= max_header_bytes, "the names of ", header.tensors.size(),
          " tensors do not fit in a safetensors header of 100 MB. Join small tensors into larger ones.");
  return cat(header_start, hex32(Crc32().add(rest).value()), rest);
}

class HeaderDecoder {
 public:
  /// `file` names it in messages.
  explicit HeaderDecoder(std::string file) : file_(std::move(file)) {}

  [[nodiscard]] Header decode(std::string_view text) const {
    const std::size_t rest = header_start.size() + 8;
    if (!text.starts_with(header_start) || text.size() < rest ||
        text.substr(header_start.size(), 8) != hex32(Crc32().add(text.substr(rest)).value())) {
      throw DamagedFile(cat(file_, " has a header that does not match its checksum"));
    }
    const Json root = parse_json(text, file_, {.bytes = max_header_bytes});
    const Json& about = member(root, "__metadata__");
    const auto version = number<std::uint64_t>(member(about, "accel.format"));
    require(version <= checkpoint_version, file_, " has format version ", version, ", and this accel reads up to ",
            checkpoint_version, ". Build the program with the newer accel that wrote it.");
    return {number<std::uint64_t>(member(about, "accel.steps")), member(about, "accel.sampler").text,
            member(about, "accel.settings").text, number<std::uint32_t>(member(about, "accel.data_crc32"), 16),
            tensors(root)};
  }

 private:
  [[nodiscard]] std::vector<TensorHeader> tensors(const Json& root) const {
    std::vector<std::array<std::size_t, 3>> places;  // Begin, end, and position in `root`.
    for (std::size_t i = 0; i < root.items.size(); ++i) {
      if (root.items[i].key == "__metadata__") continue;
      const auto& offsets = member(root.items[i], "data_offsets").items;
      expect(offsets.size() == 2, root.items[i].key);
      places.push_back({number<std::size_t>(offsets[0]), number<std::size_t>(offsets[1]), i});
    }
    sort(places);
    std::vector<TensorHeader> list;
    std::size_t at = 0;
    for (const auto& [begin, end, position] : places) {
      const Json& item = root.items[position];
      const auto* type = std::find(stored_type_names.begin(), stored_type_names.end(), member(item, "dtype").text);
      expect(type != stored_type_names.end(), item.key);
      list.push_back({item.key, {}, static_cast<DataType>(type - stored_type_names.begin())});
      for (const Json& extent : member(item, "shape").items) list.back().shape.push_back(number<std::size_t>(extent));
      expect(begin == at && end >= begin && end - begin == list.back().bytes(), item.key);
      at = end;
    }
    return list;
  }

  void expect(bool holds, std::string_view key) const {
    require(holds, file_, " was not written by accel: its header has no valid ", quote(key), ". Move it away.");
  }

  [[nodiscard]] const Json& member(const Json& object, std::string_view key) const {
    const Json* found = object.find(key);
    expect(found != nullptr, key);
    return *found;
  }

  /// Metadata holds numbers as strings.
  template <class Number>
  [[nodiscard]] Number number(const Json& value, int base = 10) const {
    Number result = 0;
    const char* const end = value.text.data() + value.text.size();
    const auto parsed = std::from_chars(value.text.data(), end, result, base);
    expect(parsed.ec == std::errc{} && parsed.ptr == end, value.key.empty() ? "number" : value.key);
    return result;
  }

  std::string file_;
};

}  // namespace accel::detail
