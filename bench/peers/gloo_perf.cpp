// all_reduce_perf's sweep on Gloo alone, over loopback, with the allreduce that PyTorch calls. accel only starts the
// ranks and passes their addresses.
#include <common/flags.hpp>
#include <common/ranks.hpp>
#include <sweep/sweep.hpp>

#include <gloo/allreduce.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <map>

namespace bench {
namespace {

/// Every rank sets its keys in the same order, before it gets the others'.
class GatheredStore final : public gloo::rendezvous::Store {
 public:
  explicit GatheredStore(accel::ProcessGroup<accel::Shm>& group) : group_(group) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    const auto keys = group_.gather(key);
    const auto values = group_.gather(data);
    for (std::size_t r = 0; r < keys.size(); ++r) entries_[{keys[r].begin(), keys[r].end()}] = values[r];
  }
  std::vector<char> get(const std::string& key) override { return entries_.at(key); }
  void wait(const std::vector<std::string>& /*keys*/) override {}

 private:
  accel::ProcessGroup<accel::Shm>& group_;
  std::map<std::string, std::vector<char>> entries_;
};

class GlooEngine final : public Engine {
 public:
  explicit GlooEngine(accel::ProcessGroup<accel::Shm>& group)
      : group_(group), context_(std::make_shared<gloo::rendezvous::Context>(group.rank(), group.size())) {
    GatheredStore store(group);
    auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
    context_->connectFullMesh(store, device);
  }

  Site site() override { return {group_.rank(), group_.size(), "Gloo"}; }

  void start(const Request& r) override {
    require(r.operation == Operation::all_reduce && r.type == DataType::f32 && r.op == ReduceOp::sum,
            "this peer times only an all_reduce that sums floats.");
    gloo::AllreduceOptions options(context_);
    if (r.send != r.receive) options.setInput(reinterpret_cast<float*>(r.send), r.count);
    options.setOutput(reinterpret_cast<float*>(r.receive), r.count);
    options.setReduceFunction(
        [](void* out, const void* a, const void* b, std::size_t n) { gloo::sum<float>(out, a, b, n); });
    gloo::allreduce(options);
  }

  void barrier() override { group_.barrier(); }
  double combine(double value, ReduceOp op) override { return group_.all_reduce(value, op); }

 private:
  accel::ProcessGroup<accel::Shm>& group_;
  std::shared_ptr<gloo::rendezvous::Context> context_;
};

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::guarded([&] {
    const auto options = bench::parse_sweep_options(argc, argv);
    if (!options) return 0;
    bench::ask_for_ranks(options->ranks_here);
    return accel::launch<accel::Shm>(argc, argv, [&](auto& group) {
      bench::GlooEngine engine(group);
      return run_sweep(*options, engine) == 0 ? 0 : 1;
    });
  });
}
