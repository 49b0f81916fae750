/// @file
/// How whatever has state lists it: as named tensors, each with the places where this rank has its bytes. Checkpoints
/// work from such lists alone.
#pragma once

#include <accel/core/view.hpp>
#include <accel/train/loss_scaler.hpp>
#include <accel/train/parameter.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace accel::detail {

/// `bytes` of a tensor, from byte `at` of its memory on.
struct Piece {
  std::size_t at;
  std::size_t bytes;
  void* address;
};

struct TensorHeader {
  std::string name;
  std::vector<std::size_t> shape;
  DataType type = DataType::u8;
  /// What safetensors calls the elements, if they are of no DataType. accel then takes them as u8, and the last
  /// dimension of `shape`, which files leave out, is an element's bytes.
  std::string_view file_type = {};

  [[nodiscard]] std::size_t file_width() const { return file_type.empty() ? size_of(type) : shape.back(); }
  [[nodiscard]] std::size_t bytes() const { return element_count(*this) * size_of(type); }
  [[nodiscard]] std::vector<std::size_t> file_shape() const {
    return {shape.begin(), shape.end() - (file_type.empty() ? 0 : 1)};
  }
  [[nodiscard]] std::string describe() const {
    return cat(describe_tensor(TensorHeader{name, file_shape()}), ' ',
               file_type.empty() ? accel::name_of(type) : file_type);
  }
};

struct StateTensor {
  enum class Role : std::uint8_t {
    trained,  ///< Weights, and an optimizer's state.
    buffer,
    added,       ///< The program's own, of which rank 0's is saved.
    replicated,  ///< The program's own, which every rank has alike and can save alone.
    per_rank,    ///< The program's own, of which every rank's is saved.
  };

  TensorHeader header;
  std::vector<Piece> pieces = {};
  bool on_host = false;  ///< Of a computed value: `save` needs no device.
  bool sharded = false;  ///< Each byte is on one rank alone.

  /// In place of pieces, for a value that is computed. One of `u8` may change its size, and has no shape until saved.
  std::function<std::string()> save = {};
  std::function<void(const TensorHeader& saved, std::string_view)> load = {};

  Role role = Role::trained;
  bool optional = false;     ///< It is left out if `save` returns nothing, and then `load` gets nothing.
  bool frozen = false;       ///< Weights that were declared so.
  bool only_alone = false;   ///< Only survivors save it.
  bool not_alone = false;    ///< Survivors leave it out.
  bool is_programs = false;  ///< The program has added it.
  bool exposed = false;      ///< It should change only in an update, but the program can write it.
  Piece source = {};  ///< For a computed value that may change before the next update: the memory that it comes from.
  std::vector<std::size_t> strides = {};  ///< Of the memory, if it is not row-major.

  [[nodiscard]] bool any_size() const noexcept { return save && header.type == DataType::u8; }
};

using State = std::vector<StateTensor>;

/// For the errors of a program that changes its optimizer in mid-run.
inline constexpr std::string_view new_phase_advice =
    "To train other parameters from here on, use freeze() and unfreeze(), and for another rate set_lr_scale(). "
    "For a phase that starts afresh, make a new DataParallel and optimizer on the same weights, before training. "
    "Make one Checkpoints from the group, and give it each phase with add(name, ddp, optimizer).";

/// A tensor that every rank has whole.
inline StateTensor whole_tensor(std::string name, const std::vector<std::size_t>& shape, AnyPointer data,
                                bool on_host) {
  StateTensor tensor{{std::move(name), shape, data.type}, {}, on_host};
  require(data || tensor.header.bytes() == 0, tensor.header.describe(), " has no data. Give its address.");
  tensor.pieces.push_back({0, tensor.header.bytes(), data.address});
  return tensor;
}

/// The same for one in device memory that the program has described.
inline StateTensor whole_tensor(const std::string& prefix, const Tensor& described) {
  require_dense(described);
  StateTensor tensor = whole_tensor(prefix + described.name, described.shape, described.data, false);
  tensor.strides = described.strides;
  return tensor;
}

/// A number of 8 bytes that a checkpoint holds only if it is not `usual`.
template <class Number>
StateTensor optional_number(std::string name, Number usual, std::function<Number()> get,
                            std::function<void(Number)> set, bool on_host = false) {
  static_assert(sizeof(Number) == 8);
  const auto save = [usual, get = std::move(get)] {
    const Number value = get();
    return value == usual ? std::string() : std::string(reinterpret_cast<const char*>(&value), sizeof value);
  };
  const auto load = [usual, set = std::move(set)](const TensorHeader& /*saved*/, std::string_view bytes) {
    Number value = usual;
    if (bytes.size() == sizeof value) std::memcpy(&value, bytes.data(), bytes.size());
    set(value);
  };
  const DataType type = std::is_integral_v<Number> ? DataType::i64 : DataType::f64;
  return {.header = {std::move(name), {}, type}, .on_host = on_host, .save = save, .load = load, .optional = true};
}

/// A few doubles that `get` returns as a std::array, and `set` takes back.
template <class Get, class Set>
StateTensor doubles_tensor(std::string name, const Get& get, const Set& set) {
  using Values = decltype(get());
  const auto save = [get] {
    const Values values = get();
    return std::string(reinterpret_cast<const char*>(values.data()), sizeof values);
  };
  const auto load = [set](const TensorHeader& /*saved*/, std::string_view bytes) {
    Values values{};
    std::memcpy(values.data(), bytes.data(), bytes.size());
    set(values);
  };
  return {.header = {std::move(name), {std::tuple_size_v<Values>}, DataType::f64}, .save = save, .load = load};
}

/// The same for values on the host that all ranks have alike, and that the program changes between steps.
template <class Get, class Set>
StateTensor replicated_doubles(std::string name, const Get& get, const Set& set) {
  StateTensor tensor = doubles_tensor(std::move(name), get, set);
  tensor.on_host = tensor.is_programs = true;
  tensor.role = StateTensor::Role::replicated;
  return tensor;
}

/// What changes in a LossScaler, as three doubles. `get` and `set` reach it in either kind of memory.
inline StateTensor scaler_tensor(std::string name, const std::function<LossScaler()>& get,
                                 std::function<void(const LossScaler&)> set) {
  using Values = std::array<double, 3>;
  const auto save = [get] {
    const LossScaler::State state = get().state();
    return Values{static_cast<double>(state.scale), static_cast<double>(state.quiet_steps), state.dynamic ? 1.0 : 0.0};
  };
  const auto load = [get, set = std::move(set)](const Values& values) {
    LossScaler scaler = get();
    scaler.restore({static_cast<float>(values[0]), static_cast<int>(values[1]), values[2] != 0});
    set(scaler);
  };
  return doubles_tensor(std::move(name), save, load);
}

}  // namespace accel::detail
