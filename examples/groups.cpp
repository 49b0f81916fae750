// Sub-groups and messages: a sum over each host, values passed round a ring, a buffer that the group makes, and samples
// sent to their owners.
#include <accel/ddp.hpp>

#include <cstddef>
#include <cstdio>
#include <vector>

namespace {

/// Sample s belongs to rank s % size. Each rank starts with some of everyone's, and ends with its own.
std::vector<int> send_to_owners(auto& world, const std::vector<int>& samples) {
  std::vector<int> outgoing;
  std::vector<std::size_t> send_counts;
  for (int owner = 0; owner < world.size(); ++owner) {
    const std::size_t before = outgoing.size();
    for (const int sample : samples) {
      if (sample % world.size() == owner) outgoing.push_back(sample);
    }
    send_counts.push_back(outgoing.size() - before);
  }

  std::vector<std::size_t> receive_counts(send_counts.size());
  world.all_to_all(send_counts, receive_counts);
  std::size_t total = 0;
  for (const std::size_t count : receive_counts) total += count;
  std::vector<int> incoming(total);
  world.all_to_all(outgoing, send_counts, incoming, receive_counts);
  return incoming;
}

}  // namespace

int main(int argc, char** argv) {
  return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(argc, argv, [](auto& world) {
    auto host = world.split_by_host();
    auto across = world.split(host.rank());  // The first rank of every host, the second of every host, and so on.
    const int on_host = host.all_reduce(1);

    const std::vector<int> mine{3 * world.rank(), 3 * world.rank() + 1, 3 * world.rank() + 2};
    std::vector<int> previous(mine.size());
    world.send_receive({accel::Transfer::send(mine, (world.rank() + 1) % world.size()),
                        accel::Transfer::receive(previous, (world.rank() + world.size() - 1) % world.size())});

    auto table = world.template make_buffer<float>(1 << 20);
    world.all_reduce(table);

    const std::vector<int> owned = send_to_owners(world, mine);
    std::printf("rank %d: %d on its host, %d across, was passed %d, owns %d to %d\n", world.rank(), on_host,
                across.size(), previous[0], owned.front(), owned.back());
  });
}
