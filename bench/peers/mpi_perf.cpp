// all_reduce_perf's sweep on an MPI library. Start it with that library's mpirun.
#include <common/flags.hpp>
#include <sweep/sweep.hpp>

#include <mpi.h>
#include <array>
#include <climits>

namespace bench {
namespace {

/// MPI's default handler ends the job on an error, so no status is read.
class MpiEngine final : public Engine {
 public:
  Site site() override {
    Site site{};
    MPI_Comm_rank(MPI_COMM_WORLD, &site.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &site.ranks);
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
    int length = 0;
    MPI_Get_library_version(version.data(), &length);
    site.library = version.data();
    site.library.resize(std::min(site.library.size(), site.library.find_first_of(",\n")));
    return site;
  }

  void start(const Request& r) override {
    require(
        r.operation == Operation::all_reduce && r.type == DataType::f32 && r.op == ReduceOp::sum && r.count <= INT_MAX,
        "this peer times only an all_reduce that sums floats, of less than 8G.");
    MPI_Allreduce(r.send == r.receive ? MPI_IN_PLACE : r.send, r.receive, static_cast<int>(r.count), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  }

  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }

  double combine(double value, ReduceOp op) override {
    MPI_Op how = op == ReduceOp::sum ? MPI_SUM : op == ReduceOp::min ? MPI_MIN : MPI_MAX;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, how, MPI_COMM_WORLD);
    return value;
  }
};

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const int status = bench::guarded([&] {
    const auto options = bench::parse_sweep_options(argc, argv);
    bench::MpiEngine engine;
    return options && run_sweep(*options, engine) != 0 ? 1 : 0;
  });
  return status == 0 ? MPI_Finalize() : MPI_Abort(MPI_COMM_WORLD, status);
}
