// Every rank prints a line of JSON about its place. PROBE chooses another way to start, or to end.
#include <accel/detail/base/environment.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/launch.hpp>
#ifdef ACCEL_WITH_NCCL
#include <accel/comm/nccl/nccl.hpp>
#endif
#ifdef ACCEL_WITH_GLOO
#include <accel/comm/gloo/gloo.hpp>
#endif

#include <unistd.h>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace {

std::string variable(const char* name) { return accel::detail::Environment::current().text(name).value_or(""); }

template <class Group>
void report(Group& group) {
  const accel::World& world = group.world();
  int gpu = -1;
  if constexpr (!Group::Device::host_memory) gpu = group.device().index();
  const int sum = group.all_reduce(world.rank + 1);
  std::printf(R"({"rank": %d, "size": %d, "local_rank": %d, "local_size": %d, "sum": %d, "gpu": %d, "backend": "%s", )"
              R"("threads": "%s"})"
              "\n",
              world.rank, world.size, world.local_rank, world.local_size, sum, gpu,
              std::string(group.backend_name()).c_str(), variable("OMP_NUM_THREADS").c_str());
}

}  // namespace

int main(int argc, char** argv) {
  const std::string mode = variable("PROBE");
  const auto body = [&](auto& group) {
    const bool last = group.rank() == group.size() - 1;
    if (mode == "throw" && last) throw std::runtime_error("the data is missing");
    report(group);
    if (mode == "nest" && last) {
      if (std::system(("PROBE= ACCEL_NPROC=1 '" + std::string(argv[0]) + "'").c_str()) != 0) std::abort();
    }
    while (mode == "linger") {
      group.barrier();
      ::usleep(10000);
    }
  };
  if (mode == "join") {
    auto group = accel::join();
    report(group);
  } else if (mode == "broadcast") {  // Through a FIFO, in the place of MPI_Bcast.
    const int rank = std::stoi(variable("PROBE_RANK"));
    const auto broadcast = [&](std::span<std::byte> bytes) {
      const accel::detail::Fd fifo(::open(argv[1], rank == 0 ? O_WRONLY : O_RDONLY));
      if ((rank == 0 ? ::write(fifo.get(), bytes.data(), bytes.size())
                     : ::read(fifo.get(), bytes.data(), bytes.size())) <= 0)
        std::abort();
    };
    auto group = accel::join({.rank = rank, .size = 2, .broadcast = broadcast});
    report(group);
  } else if (mode == "address") {
    auto group = accel::join({.rank = std::stoi(variable("PROBE_RANK")), .size = 2, .address = argv[1]});
    report(group);
  } else if (mode == "threads") {
    for (int cell = 0; cell < 3; ++cell) accel::launch_threads<accel::Nccl, accel::Shm, accel::Gloo>(body);
  } else {
    return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(argc, argv, body);
  }
}
