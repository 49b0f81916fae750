// all_reduce_perf's sweep on an MPI library. Start it with that library's mpirun. With PIECE_BYTES set, a
// large message goes in several calls, whose scratch memory stays in the cache.
#include <common/flags.hpp>
#include <sweep/sweep.hpp>

#include <mpi.h>
#include <array>
#include <climits>
#include <cstdlib>

namespace bench {
namespace {

/// MPI's default handler ends the job on an error, so no status is read.
class MpiEngine final : public Engine {
 public:
  explicit MpiEngine(const char* piece_bytes)
      : piece_(piece_bytes != nullptr ? std::max<std::size_t>(byte_size(piece_bytes) / sizeof(float), 1) : INT_MAX) {}

  Site site() override {
    Site site{};
    MPI_Comm_rank(MPI_COMM_WORLD, &site.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &site.ranks);
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
    int length = 0;
    MPI_Get_library_version(version.data(), &length);
    site.library = version.data();
    site.library.resize(std::min(site.library.size(), site.library.find_first_of(",\n")));
    site.prints = site.rank == 0;
    return site;
  }

  void start(const Request& r) override {
    require(r.collective == Collective::all_reduce && r.type == DataType::f32 && r.op == ReduceOp::sum &&
                r.count <= INT_MAX,
            "this peer times only an all_reduce that sums floats, of less than 8G.");
    for (std::size_t at = 0; at < r.count; at += piece_) {
      MPI_Allreduce(r.send == r.receive ? MPI_IN_PLACE : r.send + at * sizeof(float), r.receive + at * sizeof(float),
                    static_cast<int>(std::min(piece_, r.count - at)), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }
  }

  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }

  double combine(double value, ReduceOp op) override {
    MPI_Op how = op == ReduceOp::sum ? MPI_SUM : op == ReduceOp::min ? MPI_MIN : MPI_MAX;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, how, MPI_COMM_WORLD);
    return value;
  }

  std::vector<std::vector<double>> gather(const std::vector<double>& /*mine*/) override {
    throw accel::UsageError("this peer gives no times by rank.");
  }

 private:
  std::size_t piece_;  // In floats.
};

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const int status = bench::guarded([&] {
    const auto options = bench::parse_sweep_options(argc, argv);
    bench::MpiEngine engine(std::getenv("PIECE_BYTES"));
    return options ? run_sweep(*options, engine).status() : 0;
  });
  return status == 0 ? MPI_Finalize() : MPI_Abort(MPI_COMM_WORLD, status);
}
