/// @file
/// A fuzz target for each parser. It may throw an accel::Error, and aborts if a property does not hold.
#pragma once

#include <accel/detail/control/coordinator.hpp>
#include <accel/detail/launchers/discover.hpp>
#include <accel/detail/rendezvous/handshake_listener.hpp>
#include <accel/detail/weights/source.hpp>

#include <sys/mman.h>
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
  LaunchInfo start;
  file.apply(start);
  (void)file.precision();
  hold(start.host < start.hosts && (!start.ranks_here || start.ranks_here->value > 0));
}

inline void resources(std::string_view input) {
  const auto start = from_sagemaker({.env = {}, .read = [input](const std::string&) { return std::string(input); }});
  hold(start->host < start->hosts || !start->excluded_because.empty());
}

inline void nodes(std::string_view input) {
  const auto names = parse_node_list(input, "input");
  hold(!names.empty() && names.size() <= most_nodes && !names[0].empty());
}

inline void tasks(std::string_view input) { hold(parse_task_list(input, "input").size() - 1 < most_nodes); }

/// A launcher's variables, one on a line.
inline void variables(std::string_view input) {
  LaunchInputs inputs{.env = {}, .read = [](const std::string&) { return std::optional<std::string>(); }};
  for (const auto line : split(input, '\n')) inputs.env.set(split(line, '=').front(), split(line, '=').back());
  const LaunchInfo start = discover(inputs);
  hold(start.assignment ? start.assignment->rank < start.assignment->world_size.value
                        : start.host < start.hosts || !start.excluded_because.empty());
}

/// A link on which `bytes` arrive, and then the end.
inline Connection link_with(std::string_view bytes, std::size_t limit) {
  std::array<int, 2> ends{};
  hold(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  (void)::send(Fd{ends[1]}.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  return Connection(Fd{ends[0]}, limit);
}

/// Bytes as a stranger might send them to the control port.
inline void greeting(std::string_view input) {
  Connection connection = link_with(input, Hello::longest);
  while (auto message = connection.receive()) {
    const auto hello = Hello::read(*message);
    hold(!hello || message->bytes().starts_with(hello->message().bytes()));
  }
  hold(!connection.open());
}

/// Bytes from two ranks that have joined. The coordinator must end, whatever they are.
inline void messages(std::string_view input) {
  std::vector<Connection> connections;
  for (const auto bytes : {input.substr(input.size() / 2), input})
    connections.push_back(link_with(bytes, Connection::member_limit));
  Coordinator(std::move(connections), {{"a", "a"}, {"b", "b"}}, 600, [] { return std::string(); }).run();
}

inline void open_weights(std::string_view bytes) {
  const Fd file(::memfd_create("weights", MFD_CLOEXEC));
  hold(write_all(file.get(), bytes));
  const WeightSource source = WeightSource::open(cat("/proc/self/fd/", file.get()));
  const TensorFiles& files = source.files();
  std::size_t total = 0;
  for (const StoredTensor& tensor : files.tensors()) {
    total += tensor.end - tensor.begin;
    hold(total <= bytes.size() && files.find(tensor.name) == &tensor);
    hold(element_count(tensor) * tensor.type->bits == 8 * (tensor.end - tensor.begin));
    std::string data(tensor.end - tensor.begin, '\0');
    files.read(tensor, 0, data);
  }
  for (const std::string& name : source.left_over(std::vector<bool>(files.tensors().size())))
    hold(source.find(name, false) != nullptr);
}

/// A header on one line, and then the data. No fuzzer would find the header's length or a checkpoint's checksum.
inline void safetensors(std::string_view input) {
  try {
    open_weights(input);
  } catch (const accel::Error&) {  // NOLINT(bugprone-empty-catch)
  }
  std::string header(input.substr(0, input.find('\n')));
  if (const std::size_t rest = header_start.size() + 8; header.starts_with(header_start) && header.size() >= rest)
    header.replace(header_start.size(), 8, hex32(Crc32().add(header.substr(rest)).value()));
  open_weights(cat(with_length(header), input.substr(std::min(header.size() + 1, input.size()))));
}

inline void shard_index(std::string_view input) {
  const auto entries = decode_index(input, "input");
  for (const IndexEntry& entry : entries) {
    hold(!entry.shard.starts_with('/'));
    for (const auto part : split(entry.shard, '/')) hold(part != "..");
  }
  hold(decode_index(encode_index(entries, 0), "output").size() == entries.size());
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

inline constexpr std::array targets{
    Target{"json", json},         Target{"config", config},     Target{"resources", resources},
    Target{"nodes", nodes},       Target{"tasks", tasks},       Target{"variables", variables},
    Target{"greeting", greeting}, Target{"messages", messages}, Target{"safetensors", safetensors},
    Target{"index", shard_index}};

}  // namespace fuzz
