// libFuzzer targets for the parsers, in one program: FUZZ_TARGET names the one to run. A target may throw an
// accel::Error, and aborts if a property does not hold.
#include <accel/job/gate.hpp>
#include <accel/job/launchers/accelerate.hpp>
#include <accel/job/launchers/sagemaker.hpp>
#include <accel/job/launchers/slurm_lists.hpp>

#include <sys/socket.h>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>

namespace {

using namespace accel::detail;

void hold(bool property) {
  if (!property) std::abort();
}

void json(std::string_view input) {
  const std::string written = to_json(parse_json(input, "input"));
  hold(to_json(parse_json(written, "output")) == written);
}

void config(std::string_view input) {
  const AccelerateConfig file(input, "input");
  Start start;
  file.apply(start);
  (void)file.precision();
  hold(start.host < start.hosts && (!start.ranks_here || start.ranks_here->value > 0));
}

void resources(std::string_view input) {
  const auto start = from_sagemaker({.env = {}, .read = [input](const std::string&) { return std::string(input); }});
  hold(start->host < start->hosts || !start->sits_out.empty());
}

void nodes(std::string_view input) {
  const auto names = parse_node_list(input, "input");
  hold(!names.empty() && names.size() <= most_nodes && !names[0].empty());
}

void tasks(std::string_view input) { hold(parse_task_list(input, "input").size() - 1 < most_nodes); }

/// Bytes as a stranger might send them to the control port.
void messages(std::string_view input) {
  std::array<int, 2> ends{};
  hold(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  Link link(Fd{ends[0]}, Hello::longest);
  (void)::send(Fd{ends[1]}.get(), input.data(), input.size(), MSG_DONTWAIT);
  while (auto message = link.receive()) {
    if (message->type() == MessageType::failed) Failure::read(*message).raise();
    const auto hello = Hello::read(*message);
    hold(!hello || message->bytes().starts_with(hello->message().bytes()));
  }
  hold(!link.open());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto target =
      std::map<std::string, void (*)(std::string_view)>{
          {"json", json},   {"config", config}, {"resources", resources},
          {"nodes", nodes}, {"tasks", tasks},   {"messages", messages},
      }
          .at(Environment::current().text("FUZZ_TARGET").value_or("json"));
  try {
    target({reinterpret_cast<const char*>(data), size});
  } catch (const accel::Error&) {  // NOLINT(bugprone-empty-catch): a clear refusal is a right outcome.
  }
  return 0;
}
