/// @file
/// A fuzz target for each parser. It may throw an accel::Error, and aborts if a property does not hold.
#pragma once

#include <accel/job/discover.hpp>
#include <accel/job/gate.hpp>
#include <accel/job/hub.hpp>

#include <sys/socket.h>
#include <array>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fuzz {

using namespace accel::detail;

inline void hold(bool property) {
  if (!property) std::abort();
}

inline void json(std::string_view input) {
  const std::string written = to_json(parse_json(input, "input"));
  hold(to_json(parse_json(written, "output")) == written);
}

inline void config(std::string_view input) {
  const AccelerateConfig file(input, "input");
  Start start;
  file.apply(start);
  (void)file.precision();
  hold(start.host < start.hosts && (!start.ranks_here || start.ranks_here->value > 0));
}

inline void resources(std::string_view input) {
  const auto start = from_sagemaker({.env = {}, .read = [input](const std::string&) { return std::string(input); }});
  hold(start->host < start->hosts || !start->sits_out.empty());
}

inline void nodes(std::string_view input) {
  const auto names = parse_node_list(input, "input");
  hold(!names.empty() && names.size() <= most_nodes && !names[0].empty());
}

inline void tasks(std::string_view input) { hold(parse_task_list(input, "input").size() - 1 < most_nodes); }

/// A launcher's variables, one on a line.
inline void variables(std::string_view input) {
  Surroundings around{.env = {}, .read = [](const std::string&) { return std::optional<std::string>(); }};
  for (const auto line : split(input, '\n')) around.env.set(split(line, '=').front(), split(line, '=').back());
  const Start start = discover(around);
  hold(start.seat ? start.seat->rank < start.seat->world_size.value
                  : start.host < start.hosts || !start.sits_out.empty());
}

/// A link on which `bytes` arrive, and then the end.
inline Link link_with(std::string_view bytes, std::size_t limit) {
  std::array<int, 2> ends{};
  hold(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  (void)::send(Fd{ends[1]}.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  return Link(Fd{ends[0]}, limit);
}

/// Bytes as a stranger might send them to the control port.
inline void greeting(std::string_view input) {
  Link link = link_with(input, Hello::longest);
  while (auto message = link.receive()) {
    const auto hello = Hello::read(*message);
    hold(!hello || message->bytes().starts_with(hello->message().bytes()));
  }
  hold(!link.open());
}

/// Bytes from two ranks that have joined. The hub must end, whatever they are.
inline void messages(std::string_view input) {
  std::vector<Link> links;
  for (const auto bytes : {input.substr(input.size() / 2), input})
    links.push_back(link_with(bytes, Link::member_limit));
  Hub(std::move(links), {{"a", "a"}, {"b", "b"}}, 600, [] { return std::string(); }).run();
}

struct Target {
  std::string_view name;  ///< Also that of its folder of seeds, if it has one.
  void (*run)(std::string_view);

  /// Whether the input was accepted. A clear refusal is a right outcome too.
  [[nodiscard]] bool accepts(std::string_view input) const {
    try {
      run(input);
      return true;
    } catch (const accel::Error&) {
      return false;
    }
  }
};

inline constexpr std::array targets{Target{"json", json},           Target{"config", config},
                                    Target{"resources", resources}, Target{"nodes", nodes},
                                    Target{"tasks", tasks},         Target{"variables", variables},
                                    Target{"greeting", greeting},   Target{"messages", messages}};

}  // namespace fuzz
