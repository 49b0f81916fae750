/// @file
/// Finds a model's tensors in a source and checks all of them, values too, before anything is loaded.
#pragma once

#include <accel/detail/step/non_finite.hpp>
#include <accel/detail/weights/convert.hpp>
#include <accel/detail/weights/model_tensors.hpp>
#include <accel/detail/weights/source.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

/// A few of `lines`, each after a line break, and the count of the rest.
inline std::string first_few(const std::vector<std::string>& lines) {
  constexpr std::size_t most = 10;
  std::string text;
  for (std::size_t i = 0; i < std::min(lines.size(), most); ++i) text += cat("\n  ", lines[i]);
  return lines.size() > most ? cat(text, "\n  and ", lines.size() - most, " more") : text;
}

/// A template, so that only a program that loads weights has to compile it.
template <class T = void>
class WeightMatch {
 public:
  /// Throws unless all that `source` has of `tensors` can be loaded. `checksum(t)` is of a tensor's present values.
  template <class Checksum>
  WeightMatch(WeightSource source, const std::vector<ModelTensor>& tensors, bool partial, const Checksum& checksum)
      : source_(std::move(source)), tensors_(tensors), found_(tensors.size()), left_out_(tensors.size()) {
    std::vector<bool> used(files().tensors().size());
    for (std::size_t t = 0; t < tensors.size(); ++t) find(t, used);
    left_over_ = source_.left_over(used);
    if (!faults_.empty())
      refuse("does not fit the model", "Check the model's sizes, or let `rename` give these no name.");
    for (std::size_t t = 0; t < tensors.size(); ++t) {
      for (const ModelTensor::Alias& alias : tensors[t].aliases) {
        const auto saved = has(t) ? std::nullopt : source_.checksum_of(alias.name);
        if (saved) left_out_[t] = *saved == checksum(t) ? LeftOut::and_held : LeftOut::and_differs;
      }
    }
    bool finds_any = false;
    for (std::size_t t = 0; t < tensors.size(); ++t) finds_any = finds_any || !is_missing(t);
    if (!partial || !finds_any) require_none_missing(finds_any);
    for (std::size_t t = 0; t < tensors.size(); ++t) {
      if (has(t)) tensors[t].is_buffer ? check_range(t) : check_values(t);
    }
    if (!faults_.empty()) refuse("has weights that cannot be used", "");
    warn_of_leftovers(partial);
  }

  [[nodiscard]] bool has(std::size_t tensor) const noexcept { return !found_[tensor].empty(); }
  [[nodiscard]] bool is_missing(std::size_t t) const noexcept { return !has(t) && left_out_[t] != LeftOut::and_held; }
  [[nodiscard]] const std::vector<std::string>& left_over() const noexcept { return left_over_; }

  /// The chunk of a tensor that begins at element `at`, in the model's type. It is good until the next call.
  [[nodiscard]] std::string& read(std::size_t tensor, std::size_t at, std::size_t alias = 0) {
    const StoredTensor& stored = *found_[tensor][alias];
    const std::size_t width = tensors_[tensor].type() == DataType::u8 ? 1 : stored.type->bits / 8;
    chunk_.resize(std::min(weights_chunk * width, stored.end - stored.begin - at * width));
    files().read(stored, at * width, chunk_);
    return converter_.convert(chunk_, *stored.type, tensors_[tensor].type());
  }

 private:
  /// Whether a checkpoint leaves a frozen tensor out, and if so whether the model has its values already.
  enum class LeftOut : std::uint8_t { no, and_held, and_differs };

  [[nodiscard]] const TensorFiles& files() const noexcept { return source_.files(); }

  [[noreturn]] void refuse(std::string_view what, const std::string& advice) const {
    throw UsageError(cat(files().name(), ' ', what, ':', first_few(faults_), '\n', advice, advice.empty() ? "" : " ",
                         "Nothing was changed."));
  }

  void find(std::size_t t, std::vector<bool>& used) {
    const ModelTensor& tensor = tensors_[t];
    for (const ModelTensor::Alias& alias : tensor.aliases) {
      const StoredTensor* const stored = source_.find(alias.name, tensor.is_buffer);
      if (stored == nullptr) continue;
      used[static_cast<std::size_t>(stored - files().tensors().data())] = true;
      if (std::find(found_[t].begin(), found_[t].end(), stored) == found_[t].end()) found_[t].push_back(stored);
      const TensorHeader own = tensor.header({alias.own_name, alias.shape, {}});
      if (stored->shape == own.file_shape() && can_convert(*stored, own)) continue;
      faults_.push_back(
          cat("it has ", describe_tensor(*stored), ' ', stored->type->name, " where the model has ", own.describe()));
    }
  }

  void require_none_missing(bool finds_any) {
    std::string advice;
    for (std::size_t t = 0; t < tensors_.size(); ++t) {
      if (is_missing(t)) faults_.push_back(describe_tensor(tensors_[t].aliases[0]));
      if (left_out_[t] != LeftOut::and_differs) continue;
      faults_.back() += ", which was frozen and left out, and has other values here";
      advice = "Load the run's base weights first, in the same type. ";
    }
    if (faults_.empty()) return;
    if (!left_over_.empty())
      advice +=
          cat("It has ", left_over_.size(), " that the model did not ask for, such as ", quote(left_over_[0]), ". ");
    refuse(cat("lacks ", counted(faults_.size(), "tensor")),
           cat(advice, source_.advice(), "Map other names with `rename`",
               finds_any ? ", or set `partial` to load the rest." : "."));
  }

  /// A buffer may hold anything that its type can.
  void check_range(std::size_t t) {
    const DataType type = tensors_[t].type();
    const DataType stored = found_[t][0]->own_type().value_or(type);
    for (std::size_t at = 0; at < tensors_[t].size() && stored != type; at += weights_chunk) {
      const std::string& bytes = read(t, at);
      if (!overflowed(chunk_, stored, bytes, type)) continue;
      return faults_.push_back(cat(quote(found_[t][0]->name), " has an infinity once it is ", accel::name_of(type)));
    }
  }

  void check_values(std::size_t t) {
    const DataType type = tensors_[t].type();
    const StoredTensor& stored = *found_[t][0];
    std::string first;
    for (std::size_t at = 0; at < tensors_[t].size(); at += weights_chunk) {
      const std::string& bytes = read(t, at);
      if (const unsigned kinds = is_integer(type) ? 0 : non_finite_in(bytes, type); kinds != 0) {
        const bool narrows = stored.own_type() != type && type != DataType::f64;
        return faults_.push_back(
            cat(quote(stored.name), (kinds & has_nan) != 0 ? " has a NaN" : " has an infinity",
                (kinds & has_nan) == 0 && narrows ? cat(" once it is ", accel::name_of(type)) : ""));
      }
      if (found_[t].size() > 1) first = bytes;
      for (std::size_t alias = 1; alias < found_[t].size(); ++alias) {
        if (read(t, at, alias) == first) continue;
        return faults_.push_back(cat(quote(stored.name), " and ", quote(found_[t][alias]->name),
                                     " differ, but the model ",
                                     "ties them. Untie them, or let `rename` give one no name"));
      }
    }
  }

  void warn_of_leftovers(bool partial) const {
    if (!partial && !left_over_.empty()) {
      warn(files().name(), " has ", counted(left_over_.size(), "tensor"),
           " that the model does not:", first_few(left_over_), "\nIf that is meant, set `partial`.");
    }
    for (const auto& aliases : found_) {
      if (aliases.empty() || !is_float8(*aliases[0]->type)) continue;
      const std::string scale = aliases[0]->name + "_scale";
      const auto next = std::lower_bound(left_over_.begin(), left_over_.end(), scale);
      if (next == left_over_.end() || !next->starts_with(scale)) continue;
      return warn(files().name(), " is quantized: ", quote(aliases[0]->name), " is loaded as it is stored, without ",
                  quote(*next), ". Apply the scales, or load the model's unquantized weights.");
    }
  }

  WeightSource source_;
  const std::vector<ModelTensor>& tensors_;
  std::vector<std::vector<const StoredTensor*>> found_;  // For each tensor, those of its aliases that are there.
  std::vector<LeftOut> left_out_;
  std::vector<std::string> left_over_;
  std::vector<std::string> faults_;
  std::string chunk_;
  Converter<T> converter_;
};

}  // namespace accel::detail
