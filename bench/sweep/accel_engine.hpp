/// @file
/// A ProcessGroup as a sweep's engine, through the public, stream-ordered calls.
#pragma once

#include "engine.hpp"

#include <accel/comm/process_group.hpp>

#include <unistd.h>
#include <array>
#include <string>

namespace bench {

template <class B>
class AccelEngine final : public Engine {
 public:
  /// `library`, and the device in `place`, describe this rank.
  AccelEngine(accel::ProcessGroup<B>& group, std::string library, Place place)
      : group_(group), library_(std::move(library)), place_(std::move(place)) {}

  Site site() override {
    std::array<char, 256> host{};
    (void)::gethostname(host.data(), host.size() - 1);
    const auto numbers = group_.gather(std::array{::getpid(), place_.device}, 0);
    const auto hosts = texts(host.data());
    const auto buses = texts(place_.bus);
    const auto names = texts(place_.name);
    Site site{group_.rank(), group_.size(), library_, !B::Device::host_memory};
    for (std::size_t r = 0; r < numbers.size(); ++r) {
      site.places.push_back({numbers[r][1], buses[r], names[r], numbers[r][0], hosts[r]});
    }
    return site;
  }

  void start(const Request& request) override {
    with_type(request.type, [&]<class T>(T) { start_as<T>(request); });
  }

  void wait() override { group_.synchronize(group_.stream()); }

  /// Through the data path, which lets ranks go more nearly together than the control channel does.
  void barrier() override { (void)combine(0, ReduceOp::sum); }

  double combine(double value, ReduceOp op) override { return group_.all_reduce(value, op); }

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

 private:
  std::vector<std::string> texts(std::string_view mine) {
    std::vector<std::string> all;
    for (const auto& letters : group_.gather(mine, 0)) all.emplace_back(letters.begin(), letters.end());
    return all;
  }

  template <class T>
  void start_as(const Request& r) {
    const auto view = [&r](std::byte* data, int parts = 1) {
      return accel::DeviceSpan(reinterpret_cast<T*>(data), r.count * static_cast<std::size_t>(parts));
    };
    auto& stream = group_.stream();
    switch (r.operation) {
      case Operation::all_gather: return group_.all_gather(view(r.send), view(r.receive, group_.size()), stream);
      case Operation::reduce_scatter:
        return group_.reduce_scatter(view(r.send, group_.size()), view(r.receive), r.op, stream);
      case Operation::broadcast:
        if (group_.rank() == r.root && r.send != r.receive) stream.copy(r.receive, r.send, r.count * sizeof(T));
        return group_.broadcast(view(r.receive), r.root, stream);
      default: return group_.all_reduce(view(r.send), view(r.receive), r.op, stream);
    }
  }

  accel::ProcessGroup<B>& group_;
  std::string library_;
  Place place_;
};

}  // namespace bench
