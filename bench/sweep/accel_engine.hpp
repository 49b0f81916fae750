/// @file
/// A ProcessGroup as a sweep's engine, through the public, stream-ordered calls.
#pragma once

#include "engine.hpp"

#include <accel/comm/process_group.hpp>

#include <unistd.h>
#include <array>
#include <string>
#include <vector>

namespace bench {

template <class B>
class AccelEngine : public Engine {
 public:
  /// The collective runs on `group`, which may be `job` itself or, with a `number`, one of its parts.
  AccelEngine(accel::ProcessGroup<B>& job, accel::ProcessGroup<B>& group, int number = 0)
      : job_(job), group_(group), number_(number) {}

  Site site() override {
    std::array<char, 256> host{};
    (void)::gethostname(host.data(), host.size() - 1);
    const Place mine = place();
    const auto numbers = job_.gather(std::array{::getpid(), mine.device, number_}, 0);
    const auto hosts = texts(host.data());
    const auto buses = texts(mine.bus);
    const auto names = texts(mine.name);
    Site site{group_.rank(), group_.size(), cat("accel, backend ", group_.backend_name()), !B::Device::host_memory};
    site.prints = job_.is_main();
    for (std::size_t r = 0; r < numbers.size(); ++r) {
      site.places.push_back({numbers[r][1], buses[r], names[r], numbers[r][0], hosts[r], numbers[r][2]});
    }
    return site;
  }

  void start(const Request& request) override {
    with_type(request.type, [&]<class T>(T) { start_as<T>(request); });
  }

  void wait() override { group_.synchronize(group_.stream()); }

  /// Through the data path, which lets ranks go more nearly together than the control channel does.
  void barrier() override { (void)combine(0, ReduceOp::sum); }

  double combine(double value, ReduceOp op) override { return job_.all_reduce(value, op); }

  std::vector<std::vector<double>> gather(const std::vector<double>& mine) override { return job_.gather(mine, 0); }

  /// A host's ranks share what it has free.
  MemoryUse memory() override {
    const MemoryUse host = Engine::memory();
    return {host.used, host.free / job_.world().local_size};
  }

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override { return allocate_on(group_.device(), bytes); }

  std::shared_ptr<std::byte> allocate_registered(std::size_t bytes) override {
    require(B::Device::host_memory,
            "accel does not register buffers with NCCL, so -R would change nothing. Leave it out.");
    return keep(group_.template make_buffer<std::byte>(bytes));
  }

  void upload(std::byte* to, const std::byte* from, std::size_t bytes) override {
    group_.copy(std::span(from, bytes), accel::DeviceSpan(to, bytes));
  }

  void download(std::byte* to, const std::byte* from, std::size_t bytes) override {
    group_.copy(accel::DeviceSpan(from, bytes), std::span(to, bytes));
  }

  /// Runs this rank on one of its host's cores, which on CPUs are the devices.
  void bind_to_core(int index) {
    const std::vector<int> cores = allowed_cores();
    require(index < std::ssize(cores), "NCCL_TESTS_DEVICE asks for core ", index, ", but this task may use only ",
            counted(cores.size(), "core"), ", numbered from 0.");
    bind_to_cores({cores[static_cast<std::size_t>(index)]});
    core_ = index;
  }

 protected:
  [[nodiscard]] virtual Place place() const { return {core_.value_or(job_.world().local_rank), "cpu", "CPU"}; }
  [[nodiscard]] accel::ProcessGroup<B>& group() const noexcept { return group_; }

 private:
  std::vector<std::string> texts(std::string_view mine) {
    std::vector<std::string> all;
    for (const auto& letters : job_.gather(mine, 0)) all.emplace_back(letters.begin(), letters.end());
    return all;
  }

  template <class T>
  void start_as(const Request& r) {
    const auto view = [&r](std::byte* data, int parts = 1) {
      return accel::DeviceSpan(reinterpret_cast<T*>(data), r.count * static_cast<std::size_t>(parts));
    };
    auto& stream = group_.stream();
    const int rank = group_.rank();
    const int ranks = group_.size();
    // accel has these two only in place.
    const auto copy_on_root = [&] {
      if (rank == r.root && r.send != r.receive) stream.copy(r.receive, r.send, r.count * sizeof(T));
    };
    switch (r.collective) {
      case Collective::all_reduce: return group_.all_reduce(view(r.send), view(r.receive), r.op, stream);
      case Collective::broadcast: return copy_on_root(), group_.broadcast(view(r.receive), r.root, stream);
      case Collective::reduce:
        return copy_on_root(), group_.reduce(view(rank == r.root ? r.receive : r.send), r.op, r.root, stream);
      case Collective::all_gather: return group_.all_gather(view(r.send), view(r.receive, ranks), stream);
      case Collective::reduce_scatter: return group_.reduce_scatter(view(r.send, ranks), view(r.receive), r.op, stream);
      case Collective::alltoall: return group_.all_to_all(view(r.send, ranks), view(r.receive, ranks), stream);
      case Collective::scatter:
        return group_.scatter(view(r.send, rank == r.root ? ranks : 0), view(r.receive), r.root, stream);
      default: return send_messages(r);
    }
  }

  /// Messages are not computed with, so they go as bytes.
  void send_messages(const Request& r) {
    batch_.clear();
    for_each_message(r, group_.rank(), group_.size(), [&](std::byte* data, int peer, bool receives) {
      const accel::DeviceSpan bytes(data, r.count * size_of(r.type));
      batch_.push_back(receives ? accel::Transfer::receive(bytes, peer) : accel::Transfer::send(bytes, peer));
    });
    group_.send_receive(batch_, group_.stream());
  }

  accel::ProcessGroup<B>& job_;
  accel::ProcessGroup<B>& group_;
  int number_;
  std::optional<int> core_;
  std::vector<accel::Transfer> batch_;
};

}  // namespace bench
