/// @file
/// A checkpoint's header, which is that of a safetensors file: its length in 8 bytes, then JSON.
/// docs/checkpoints.md gives the format. Every version begins with `header_start` and the checksum of the rest of the
/// header, so that damage is never mistaken for a newer version.
#pragma once

#include <accel/detail/base/crc32.hpp>
#include <accel/detail/checkpoint/safetensors_header.hpp>

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

inline constexpr std::uint64_t checkpoint_version = 1;
inline constexpr std::string_view header_start = R"({"__metadata__":{"accel.header_crc32":")";

/// A header that matches its checksum was written by accel, for a model of any size.
inline constexpr HeaderLimits checkpoint_limits{SIZE_MAX, SIZE_MAX};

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
  std::string text = encode_safetensors({{"accel.header_crc32", hex32(0)},
                                         {"accel.format", cat(checkpoint_version)},
                                         {"accel.data_crc32", hex32(header.data_crc)},
                                         {"accel.steps", cat(header.steps)},
                                         {"accel.sampler", header.sampler},
                                         {"accel.settings", header.settings}},
                                        header.tensors);
  const std::string_view rest = std::string_view(text).substr(header_start.size() + 8);
  return text.replace(header_start.size(), 8, hex32(Crc32().add(rest).value()));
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
    SafetensorsHeader stored = SafetensorsDecoder(file_, checkpoint_limits).decode(text);
    const Metadata& about = stored.metadata;
    const auto version = number<std::uint64_t>(about, "accel.format");
    require(version <= checkpoint_version, file_, " has format version ", version, ", and this accel reads up to ",
            checkpoint_version, ". Build the program with the newer accel that wrote it.");
    Header header{number<std::uint64_t>(about, "accel.steps"),
                  value(about, "accel.sampler"),
                  value(about, "accel.settings"),
                  number<std::uint32_t>(about, "accel.data_crc32", 16),
                  {}};
    for (StoredTensor& tensor : stored.tensors) {
      const auto type = tensor.own_type();
      expect(tensor.type->bits % 8 == 0, tensor.name);
      if (!type) tensor.shape.push_back(tensor.type->bits / 8);
      header.tensors.push_back({std::move(tensor.name), std::move(tensor.shape), type.value_or(DataType::u8),
                                type ? "" : tensor.type->name});
    }
    return header;
  }

 private:
  void expect(bool holds, std::string_view key) const {
    require(holds, file_, " was not written by accel: its header has no valid ", quote(key), ". Move it away.");
  }

  [[nodiscard]] const std::string& value(const Metadata& about, std::string_view key) const {
    const std::string* found = find_value(about, key);
    expect(found != nullptr, key);
    return *found;
  }

  /// Metadata holds numbers as strings.
  template <class Number>
  [[nodiscard]] Number number(const Metadata& about, std::string_view key, int base = 10) const {
    const std::string& text = value(about, key);
    Number result = 0;
    const auto parsed = std::from_chars(text.data(), text.data() + text.size(), result, base);
    expect(parsed.ec == std::errc{} && parsed.ptr == text.data() + text.size(), key);
    return result;
  }

  std::string file_;
};

}  // namespace accel::detail
