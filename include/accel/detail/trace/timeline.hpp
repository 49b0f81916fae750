/// @file
/// Rank 0's half of ACCEL_TRACE: it turns all ranks' time stamps into a file for Perfetto, and sums them up.
/// The file is a JSON array of trace events. Viewers read it without its last bracket, so a killed run's is good too.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/json.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/base/unicode.hpp>

#include <sys/file.h>
#include <sys/stat.h>
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace accel::detail {

/// `wait` is `finish` as the compute stream sees it, and `stall` its wait for a unit or for the updated weights.
/// `weights` is a sharded update's all-gather, and `fetch` that of a unit. Units have a span for each direction.
enum class Span : std::uint8_t { update, wait, pass, backward, stall, fetch, bucket, weights };

inline constexpr std::array span_names{"update", "wait", "pass", "backward", "stall", "fetch", "bucket", "weights"};

constexpr bool is_communication(Span span) noexcept { return span >= Span::fetch; }

/// Where a rank's timestamps are in its record: two for a span, in nanoseconds, or zeros if there was none.
/// A record ends with a step's `wait`, so its `update` and `weights` are those of the step before.
struct TimestampTable {
  static constexpr std::size_t passes = 32;
  std::size_t buckets = 0;
  std::size_t units = 0;

  [[nodiscard]] std::size_t count(Span span) const noexcept {
    return span >= Span::bucket ? buckets : span >= Span::stall ? 2 * units + 1 : span >= Span::pass ? passes : 1;
  }

  [[nodiscard]] std::size_t at(Span span, std::size_t index = 0) const noexcept {
    for (auto before = std::uint8_t{0}; Span{before} != span; ++before) index += count(Span{before});
    return 2 * index;
  }

  [[nodiscard]] std::size_t size() const noexcept { return at(Span::weights, buckets); }
};

class Timeline {
 public:
  struct Bucket {
    std::size_t bytes;
    std::string last_tensor;  ///< The one that it waits for.
  };

  struct Setting {
    std::string path;
    std::vector<std::string> hosts;  ///< By rank.
    std::vector<Bucket> buckets;
    bool overlaps = true;  ///< False where sending a bucket holds up the backward pass.
    std::size_t most_bytes = std::size_t{256} << 20U;
    std::vector<std::string> units = {};
  };

  explicit Timeline(Setting setting)
      : setting_(std::move(setting)),
        table_{setting_.buckets.size(), setting_.units.size()},
        totals_(setting_.hosts.size()) {
    open_file();
    std::string text = "[";
    for (std::size_t rank = 0; rank < totals_.size(); ++rank) {
      const auto name = [&](const char* kind, int track, std::string_view value) {
        text += cat(text.size() > 1 ? "," : "", "\n", R"({"ph":"M","name":")", kind, R"(","pid":)", rank + 1,
                    R"(,"tid":)", track_id(rank, track), R"(,"args":{"name":)", json_string(value), "}}");
      };
      name("process_name", 0, cat("rank ", rank, " on ", setting_.hosts[rank]));
      name("thread_name", 0, "compute");
      name("thread_name", 1, "communication");
    }
    write(text);
  }

  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline() { close(); }

  /// Takes the next step's records, by rank.
  void add(const std::int64_t* records) {
    for (std::size_t i = 0; steps_ == 0 && i < totals_.size() * table_.size(); ++i) {
      if (records[i] != 0) origin_ = std::min(origin_, records[i]);
    }
    std::string text;
    for (std::size_t rank = 0; rank < totals_.size(); ++rank) {
      add_up(totals_[rank], records + rank * table_.size());
      if (file_) describe(text, rank, records + rank * table_.size());
    }
    ++steps_;
    if (file_ && write(text)) steps_written_ = steps_;
    if (bytes_ >= setting_.most_bytes) close();
  }

  /// The first step is left out, as it pays for whatever is set up lazily.
  [[nodiscard]] std::string summary() const {
    std::string text = cat("the trace of ", steps_written_ < steps_ ? cat("the first ", steps_written_, " of ") : "",
                           counted(steps_, "step"), " is in ", quote(setting_.path), '.');
    if (steps_ < 2) return text;
    Totals all;
    std::size_t slowest = 0;
    for (std::size_t rank = 0; rank < totals_.size(); ++rank) {
      all.step += totals_[rank].step;
      all.communication += totals_[rank].communication;
      all.exposed += totals_[rank].exposed;
      if (totals_[rank].exposed < totals_[slowest].exposed) slowest = rank;
    }
    const auto ms = [this](std::int64_t total, std::size_t ranks) {
      return decimal(static_cast<double>(total) / static_cast<double>(ranks * (steps_ - 1)) / 1e6) + " ms";
    };
    const std::size_t ranks = totals_.size();
    text += cat("\n  A step takes ", ms(all.step, ranks), ". Communication takes ", ms(all.communication, ranks),
                ", of which ", ms(all.exposed, ranks),
                " is exposed: ", (200 * all.exposed / std::max<std::int64_t>(all.step, 1) + 1) / 2, "% of the step.");
    if (ranks == 1) return text;
    return text + cat("\n  The slowest is rank ", slowest, " on ", setting_.hosts[slowest], ", with ",
                      ms(totals_[slowest].exposed, 1), " exposed. The others wait ",
                      ms(all.exposed - totals_[slowest].exposed * static_cast<std::int64_t>(ranks), ranks - 1),
                      " longer.");
  }

 private:
  struct Totals {
    std::int64_t step = 0;
    std::int64_t communication = 0;
    std::int64_t exposed = 0;
    std::int64_t last_end = 0;
  };

  /// Viewers give process 0 and thread 0 meanings of their own, and expect no two threads to share a number.
  static std::size_t track_id(std::size_t rank, int track) { return 2 * rank + 1 + static_cast<std::size_t>(track); }

  static std::string as_json(const std::string& name) { return json_string(is_utf8(name) ? name : "?"); }

  /// With three decimals, and a point whatever the locale.
  static std::string decimal(double value) {
    const auto thousandths = static_cast<std::int64_t>(std::max(value, 0.0) * 1000 + 0.5);  // NOLINT(*-roundings)
    return cat(thousandths / 1000, '.', cat(1000 + thousandths % 1000).substr(1));
  }

  /// A second model, or job, that traces at the same time gets FILE.2, and so on.
  void open_file() {
    const std::string wanted = setting_.path;
    for (int attempt = 2;; setting_.path = cat(wanted, '.', attempt++)) {
      file_ = Fd(::open(setting_.path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
      const int error = errno;
      require(static_cast<bool>(file_), "ACCEL_TRACE names ", quote(setting_.path),
              ", which cannot be written: ", std::generic_category().message(error),
              ". Give a file in a folder that exists.");
      struct stat status{};
      if (::fstat(file_.get(), &status) != 0 || !S_ISREG(status.st_mode)) return;
      if (::flock(file_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
    }
    check_errno(::ftruncate(file_.get(), 0), "emptying the file of ACCEL_TRACE");
  }

  /// A trace is not worth a run, so a full disk only ends the trace.
  bool write(std::string_view text) {
    bytes_ += text.size();
    if (write_all(file_.get(), text)) return true;
    const std::string why = std::generic_category().message(errno);
    warn("the trace in ", quote(setting_.path), " ends here: ", why, '.');
    file_ = {};
    return false;
  }

  void close() noexcept {
    if (file_) write_all(file_.get(), "\n]\n");
    file_ = {};
  }

  void add_up(Totals& totals, const std::int64_t* record) const {
    const std::int64_t* const wait = record + table_.at(Span::wait);
    const std::int64_t last_end = std::exchange(totals.last_end, wait[1]);
    if (steps_ == 0) return;
    totals.step += wait[1] - last_end;
    totals.communication += wait[1] - wait[0];
    totals.exposed += wait[1] - wait[0];
    const auto before_wait = [&](Span span) {
      std::int64_t sum = 0;
      for (std::size_t index = 0; index < table_.count(span); ++index) {
        const std::int64_t* const stamps = record + table_.at(span, index);
        sum += std::min(stamps[1], wait[0]) - std::min(stamps[0], wait[0]);
      }
      return sum;
    };
    const std::int64_t sending = before_wait(Span::bucket) + before_wait(Span::weights) + before_wait(Span::fetch);
    totals.communication += sending;
    totals.exposed += setting_.overlaps ? std::min(sending, before_wait(Span::stall)) : sending;
  }

  void describe(std::string& text, std::size_t rank, const std::int64_t* record) const {
    const auto us = [](std::int64_t nanoseconds) { return decimal(static_cast<double>(nanoseconds) / 1000); };
    // Outer spans go first, which is how viewers nest those that begin together.
    for (const Span span : {Span::update, Span::weights, Span::pass, Span::backward, Span::stall, Span::fetch,
                            Span::wait, Span::bucket}) {
      for (std::size_t index = 0; index < table_.count(span); ++index) {
        const bool of_unit = (span == Span::stall || span == Span::fetch) && index < 2 * table_.units;
        const bool of_update = span == Span::update || span == Span::weights || (span == Span::stall && !of_unit);
        const std::size_t step = steps_ - (of_update ? 1 : 0);
        const std::int64_t* const stamps = record + table_.at(span, index);
        if (stamps[0] == 0 || stamps[1] == 0) continue;
        text += cat(",\n", R"({"ph":"X","name":")", span_names[static_cast<std::size_t>(span)],
                    span >= Span::bucket ? cat(' ', index) : "", R"(","pid":)", rank + 1, R"(,"tid":)",
                    track_id(rank, is_communication(span) ? 1 : 0), R"(,"ts":)", us(stamps[0] - origin_), R"(,"dur":)",
                    us(stamps[1] - stamps[0]), R"(,"args":{"step":)", step);
        if (span == Span::bucket) {
          const Bucket& bucket = setting_.buckets[index];
          text += cat(R"(,"bytes":)", bucket.bytes, R"(,"last tensor":)", as_json(bucket.last_tensor));
        }
        if (of_unit) text += cat(R"(,"unit":)", as_json(setting_.units[index / 2]));
        text += "}}";
      }
    }
  }

  Setting setting_;
  TimestampTable table_;
  std::vector<Totals> totals_;  // By rank.
  Fd file_;
  std::int64_t origin_ = INT64_MAX;
  std::size_t steps_ = 0;
  std::size_t steps_written_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace accel::detail
