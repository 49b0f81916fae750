/// @file
/// What accel learns from the launcher that started this process. Each launcher's file has a pure function from
/// `LaunchInputs` to a `LaunchInfo`, or to nothing if that launcher did not start it.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/environment.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/net/socket.hpp>
#include <accel/job/world.hpp>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

inline constexpr int highest_port = 65535;
inline constexpr int max_local_ranks = 2048;

/// All that discovery may look at.
struct LaunchInputs {
  Environment env;
  std::vector<std::string> arguments = {};  ///< Without the program's name.
  int parent = 0;                           ///< The id of the parent process.
  std::function<std::optional<std::string>(const std::string& path)> read = [](const std::string& path) {
    return read_file(path);
  };
};

/// How ranks find rank 0.
struct Rendezvous {
  enum class Via {
    address,      ///< It listens at `address`.
    torch_store,  ///< It posts its address in the store at `address`.
    horovod,      ///< Likewise, over HTTP.
    pmi,          ///< It posts its address through the descriptor `pmi_fd`.
  };

  Via via = Via::address;
  Address address = {};
  std::string interface = {};  ///< The network interface of the job, where the launcher or the user names one.
  int pmi_fd = -1;
  bool settled = false;    ///< MASTER_ADDR is known not to name rank 0's host.
  bool old_torch = false;  ///< The store may speak the protocol of PyTorch 2.1 or earlier.
};

/// A number, and the words that tell a user where it came from, such as "ACCEL_NPROC=4".
struct Setting {
  int value = 0;
  std::string source;
};

/// The place that a launcher gave this process.
struct RankAssignment {
  int rank = 0;
  Setting world_size;
  std::optional<int> local_rank = {};
  std::optional<Setting> local_size = {};

  [[nodiscard]] bool on_one_host() const noexcept {
    return world_size.value == 1 || (local_size && local_size->value == world_size.value);
  }
};

struct LaunchInfo {
  std::string launcher = "none";
  std::optional<RankAssignment> assignment =
      {};         ///< Without one, this is its host's only process, and starts the ranks here.
  int host = 0;   ///< With an assignment, it only tells hosts apart, and may be 0 everywhere.
  int hosts = 1;  ///< Unused with an assignment.
  std::optional<Setting> ranks_here = {};
  int ranks_per_task = 1;  ///< Above 1, the assignment numbers tasks, and each starts so many ranks.
  Rendezvous rendezvous = {};
  std::string main_host = "localhost";  ///< For the user's eyes.
  std::string job_id = {};  ///< The same throughout the job, and as different from other jobs' as the launcher allows.
  bool cpu_only = false;
  std::string excluded_because = {};  ///< Why this host takes no part, if it does not.
  Environment exports = {};           ///< To be set before any device is opened.
  std::vector<std::string> warnings = {};
  std::uint64_t claim = 0;  ///< Identifies the place that the launcher gave.

  [[nodiscard]] bool on_one_host() const noexcept { return assignment ? assignment->on_one_host() : hosts == 1; }

  /// This process among those that were started from outside, and their number.
  [[nodiscard]] int task() const noexcept { return assignment ? assignment->rank : host; }
  [[nodiscard]] int tasks() const noexcept { return assignment ? assignment->world_size.value : hosts; }
};

inline std::optional<Setting> setting(const Environment& env, std::string_view name, int least = 1) {
  const auto value = env.integer(name, least, max_world_size);
  return value ? std::optional(Setting{*value, cat(name, '=', *value)}) : std::nullopt;
}

/// Gives `target` its value, which must agree with any that it has.
inline void assign_once(std::optional<Setting>& target, const Setting& value) {
  if (target && target->value != value.value) {
    throw UsageError(cat(value.source, " contradicts ", target->source, ": they ask for ", value.value, " and ",
                         target->value, " ranks on this host. Remove one."));
  }
  target = value;
}

inline void require_together(const Environment& env, std::string_view one, std::string_view other) {
  const bool has_one = env.has(one);
  require(has_one == env.has(other), has_one ? one : other, " is set but ", has_one ? other : one,
          " is not. Set both or neither.");
}

/// A number from 0, and the count that it must be below. Both variables are needed.
inline std::pair<int, Setting> index_and_count(const Environment& env, std::string_view index, std::string_view count) {
  require_together(env, index, count);
  const Setting position = setting(env, index, 0).value();
  const Setting size = setting(env, count).value();
  require(position.value < size.value, position.source, " is not below ", size.source, ". Numbering starts at 0.");
  return {position.value, size};
}

struct RankVariables {
  std::string_view rank, world_size, local_rank, local_size;
};

/// Takes all four numbers from one launcher, because an outer launcher's variables are inherited too.
inline RankAssignment read_assignment(const Environment& env, const RankVariables& names) {
  auto [rank, world_size] = index_and_count(env, names.rank, names.world_size);
  RankAssignment assignment{rank, std::move(world_size), env.integer(names.local_rank, 0, max_world_size),
                            setting(env, names.local_size)};
  const Setting& bound = assignment.local_size ? *assignment.local_size : assignment.world_size;
  require(bound.value <= assignment.world_size.value, bound.source, " is more than ", assignment.world_size.source,
          '.');
  require(assignment.local_rank.value_or(0) < bound.value, names.local_rank, '=', assignment.local_rank.value_or(0),
          " is not below ", bound.source, ". Numbering starts at 0.");
  return assignment;
}

/// A host name or IP address, without the brackets that people put around IPv6.
inline std::string host_name(std::string_view text, std::string_view source) {
  std::string_view name = trim(text);
  if (name.starts_with('[') && name.ends_with(']')) name = name.substr(1, name.size() - 2);
  const bool with_port = name.find(':') != std::string_view::npos && name.find(':') == name.rfind(':');
  const bool printable = std::all_of(name.begin(), name.end(), [](char c) { return c > ' ' && c != '/' && c != ','; });
  require(!name.empty() && name.size() <= 255 && printable && !with_port, source, " is ", quote(text),
          ". It must be one host name or IP address, without a port.");
  return std::string(name);
}

/// The first of `names` that is set.
inline std::optional<std::string> first_of(const Environment& env, std::initializer_list<std::string_view> names) {
  for (const auto name : names) {
    if (auto value = env.text(name)) return value;
  }
  return std::nullopt;
}

}  // namespace accel::detail
