#include <nccl.h>

#include <thread>
#include <tuple>
#include <vector>

#include "nccl_fixture.hpp"

namespace double_test {

TEST_CASE("the double's five collectives work in place") {
  Ranks ranks(3);
  const Table in{{1, 2, 3}, {10, 20, 30}, {100, 200, 300}};
  CHECK(ranks.run(in, [](auto, int* x, auto... on) { return ncclAllReduce(x, x, 3, ncclInt, ncclSum, on...); }) ==
        Table(3, {111, 222, 333}));
  CHECK(ranks.run(in, [](auto, int* x, auto... on) { return ncclReduce(x, x, 2, ncclInt, ncclMax, 1, on...); }) ==
        Table{{1, 2, 3}, {100, 200, 30}, {100, 200, 300}});
  CHECK(ranks.run(in, [](auto, int* x, auto... on) { return ncclBroadcast(x, x, 3, ncclInt, 2, on...); }) ==
        Table(3, in[2]));
  CHECK(ranks.run(in, [](auto r, int* x, auto... on) { return ncclAllGather(x + r, x, 1, ncclInt, on...); }) ==
        Table(3, {1, 20, 300}));
  CHECK(ranks.run(in, [](auto r, int* x, auto... on) {
    return ncclReduceScatter(x, x + r, 1, ncclInt, ncclProd, on...);
  }) == Table{{1000, 2, 3}, {10, 8000, 30}, {100, 200, 27000}});
}

TEST_CASE("the double carries messages of many chunks") {
  Ranks ranks(2);
  constexpr std::size_t part = 50'001;
  Table in(2, std::vector<int>(2 * part));
  for (std::size_t i = 0; i < 2 * part; ++i) in[1][i] = 2 * (in[0][i] = static_cast<int>(i));
  const auto out = ranks.run(in, [](auto r, int* x, auto comm, auto stream) {
    ncclGroupStart();
    ncclReduceScatter(x, x + r * part, part, ncclInt, ncclSum, comm, stream);
    ncclAllGather(x + r * part, x, part, ncclInt, comm, stream);
    return ncclGroupEnd();
  });
  for (int& value : in[0]) value *= 3;
  CHECK((out == Table(2, in[0])));
}

TEST_CASE("the double sums in the element type, as NCCL does") {
  Ranks ranks(3);
  const std::vector<std::vector<__half>> in(3, {__half(30000.0F)});
  const auto reduce = [&](ncclRedOp_t op) {
    const auto call = [op](auto, __half* x, auto... on) { return ncclAllReduce(x, x, 1, ncclHalf, op, on...); };
    return static_cast<float>(ranks.run(in, call)[1][0]);
  };
  CHECK(reduce(ncclSum) > 65504);
  CHECK(reduce(ncclAvg) == doctest::Approx(30000).epsilon(1e-3));
}

TEST_CASE("the double launches late, and refuses a call before that, a host pointer and an overlap") {
  Ranks ranks(1);
  int* x = ranks.upload(std::vector{1, 2, 3});
  int host = 0;
  const auto reduce = [&](int* to) { return ncclAllReduce(x, to, 2, ncclInt, ncclSum, ranks.comms[0], ranks.stream); };
  CHECK((reduce(&host) == ncclInvalidArgument && complained_of("not device memory")));
  CHECK((reduce(x + 1) == ncclInvalidArgument && complained_of("overlap")));
  CHECK(reduce(x) == ncclSuccess);
  CHECK(cuda_double::counters().collectives == 0);
  CHECK((reduce(x) == ncclInvalidArgument && complained_of("still in progress")));
  CHECK(settle(ranks.comms[0]) == ncclInvalidArgument);
}

TEST_CASE("on the double, ranks that disagree hang until they are aborted") {
  Ranks ranks(2);
  int* x = ranks.upload(std::vector{1, 2}, ranks.streams[1]);
  cudaSetDevice(0);
  int* y = ranks.upload(std::vector{1, 2});
  ncclAllReduce(y, y, 1, ncclInt, ncclSum, ranks.comms[0], ranks.streams[0]);
  ncclAllReduce(x, x, 2, ncclInt, ncclSum, ranks.comms[1], ranks.streams[1]);
  ranks.settle_all();
  while (!complained_of("count 2")) std::this_thread::yield();
  CHECK(cudaStreamQuery(ranks.stream) == cudaErrorNotReady);
  for (ncclComm_t comm : std::exchange(ranks.comms, {})) ncclCommAbort(comm);
  CHECK(cudaStreamSynchronize(ranks.stream) == cudaSuccess);
  (void)cuda_double::take_complaints();
}

TEST_CASE("on the double, only the first use of a collective waits for the peers") {
  Ranks ranks(2);
  int* y = ranks.upload(std::vector{1}, ranks.streams[1]);
  cudaSetDevice(0);
  int* x = ranks.upload(std::vector{1});
  for (const ncclResult_t expected : {ncclInProgress, ncclSuccess}) {
    ncclAllReduce(x, x, 1, ncclInt, ncclSum, ranks.comms[0], ranks.streams[0]);
    for (int polls = 0; polls < 9; ++polls) state_of(ranks.comms[0]);
    CHECK(state_of(ranks.comms[0]) == expected);
    ncclAllReduce(y, y, 1, ncclInt, ncclSum, ranks.comms[1], ranks.streams[1]);
    ranks.settle_all();
  }
  CHECK(ranks.download(x, 1) == std::vector{4});
}

TEST_CASE("the double's average of one rank misses the last elements, in the versions of NCCL that do") {
  for (const auto& [version, count, missed] :
       {std::tuple{22809, 4096U, 0}, {22809, 4097U, 1}, {22809, 8194U, 0}, {22809, 131103U, 31}, {22907, 4097U, 0}}) {
    Ranks ranks(1, "", version);
    std::vector<float> in(2 * std::size_t{count}, 0);
    std::fill_n(in.begin(), count, 1);
    const auto mean = [n = count](auto, float* x, auto... on) {
      return ncclAllReduce(x, x + n, n, ncclFloat, ncclAvg, on...);
    };
    CHECK(std::ranges::count(ranks.run(std::vector<std::vector<float>>{in}, mean)[0], 0.0F) == missed);
  }
}

TEST_CASE("the double's network fault is an asynchronous error") {
  Ranks ranks(1, "network:1");
  int* x = ranks.upload(std::vector{1});
  ncclAllReduce(x, x, 1, ncclInt, ncclSum, ranks.comms[0], ranks.stream);
  while (settle(ranks.comms[0]) == ncclSuccess) std::this_thread::yield();
  CHECK(settle(ranks.comms[0]) == ncclRemoteError);
  CHECK(cudaStreamQuery(ranks.stream) == cudaErrorNotReady);
}

TEST_CASE_FIXTURE(Fixture, "the double refuses two ranks on one GPU") {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  ncclComm_t first = nullptr;
  ncclComm_t second = nullptr;
  std::thread other([&] { CHECK(ncclCommInitRank(&second, 2, id, 1) == ncclInvalidUsage); });
  CHECK(ncclCommInitRank(&first, 2, id, 0) == ncclInvalidUsage);
  other.join();
  CHECK(std::string(ncclGetLastError(first)).starts_with("Duplicate GPU"));
  ncclCommAbort(first);
  ncclCommAbort(second);
}

}  // namespace double_test
