/// @file
/// What a checkpoint says of its sampler, and where another sampler goes on from there.
#pragma once

#include <accel/data/sampler.hpp>
#include <accel/detail/base/lines.hpp>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace accel::detail {

class SamplerRecord {
 public:
  /// The text to save after so many steps. It says where the next step begins, unless that follows from the options.
  static std::string text_of(const DistributedSampler& sampler, std::size_t steps) {
    std::string text = describe_order(sampler);
    if (text == describe_order(sampler.options())) return text;
    const SamplerOrigin next = sampler.start_of(steps);
    return cat(text, "next = step ", next.step, " at sample ", next.position, " of epoch ", next.epoch, '\n');
  }

  /// `file` names it in messages. It borrows `text`.
  SamplerRecord(std::string_view text, std::size_t steps, std::string file)
      : text_(text), steps_(steps), file_(std::move(file)) {}

  /// `order` is the `describe_order` of this program's sampler.
  void require_same_as(std::string_view order) const {
    std::string changes;
    for (const auto& [was, is] : different_lines(before("next"), order)) {
      changes += cat("\n  then: ", was, "\n  now:  ", is);
    }
    require(changes.empty(), file_, " was saved with other sampler settings, so samples would be repeated or lost.",
            changes, "\nUse the same data and settings, or another directory. A program that means to go on with new ",
            "ones calls resume_with_new(sampler), in every later start too. Nothing was changed.");
  }

  /// Where `sampler` must begin so that it takes the run over.
  [[nodiscard]] SamplerOrigin origin_for(const DistributedSampler& sampler) const {
    const std::string order = describe_settings(sampler);
    if (order == before(value("origin").empty() ? "next" : "origin")) return place("origin").value_or(SamplerOrigin{});
    const SamplerRecord now(order, steps_, file_);
    for (const char* const key : {"size", "seed", "shuffle"}) {
      if (value(key) != now.value(key)) return {steps_, 0, 0};
    }
    if (const auto next = place("next")) return *next;
    const SamplerOptions then{.size = number(value("size")),
                              .global_batch = number(value("global_batch")),
                              .drop_last = parse_flag(value("drop_last")).value_or(false)};
    return DistributedSampler(0, 1, then).start_of(steps_);
  }

 private:
  [[nodiscard]] std::string_view before(std::string_view key) const {
    const std::size_t at = text_.find(cat('\n', key, " = "));
    return at == std::string_view::npos ? text_ : text_.substr(0, at + 1);
  }

  /// Empty if there is no such line.
  [[nodiscard]] std::string_view value(std::string_view key) const {
    for (const std::string_view line : split_lines(text_)) {
      if (line.starts_with(cat(key, " = "))) return line.substr(key.size() + 3);
    }
    return {};
  }

  /// Reads "step 7 at sample 20 of epoch 1".
  [[nodiscard]] std::optional<SamplerOrigin> place(std::string_view key) const {
    if (value(key).empty()) return std::nullopt;
    auto words = split(value(key), ' ');
    words.resize(8);
    return SamplerOrigin{.step = number(words[1]), .epoch = number(words[7]), .position = number(words[4])};
  }

  [[nodiscard]] std::size_t number(std::string_view word) const {
    const auto parsed = parse_number<std::size_t>(word);
    if (parsed) return *parsed;
    throw UsageError(cat(file_, " was not written by accel: it has no valid 'accel.sampler'. Move it away."));
  }

  std::string_view text_;
  std::size_t steps_;
  std::string file_;
};

}  // namespace accel::detail
