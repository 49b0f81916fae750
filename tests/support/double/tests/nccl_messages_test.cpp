#include <nccl.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <sstream>
#include <thread>

#include "nccl_fixture.hpp"
#include "sanitizer.hpp"

namespace double_test {
namespace {

/// A send from, or a receive into, a rank's buffer of ints.
struct Post {
  bool sends;
  int peer;
  std::size_t at;
  std::size_t count;
  ncclDataType_t type = ncclInt;
};
Post to(int peer, std::size_t at = 0, std::size_t count = 1) { return {true, peer, at, count}; }
Post from(int peer, std::size_t at = 0, std::size_t count = 1) { return {false, peer, at, count}; }

/// Several posts make a group, and one goes alone.
ncclResult_t post_all(const std::vector<Post>& posts, int* buffer, ncclComm_t comm, cudaStream_t stream) {
  ncclResult_t result = ncclSuccess;
  if (posts.size() > 1) ncclGroupStart();
  for (const auto& [sends, peer, at, count, type] : posts) {
    result = sends ? ncclSend(buffer + at, count, type, peer, comm, stream)
                   : ncclRecv(buffer + at, count, type, peer, comm, stream);
  }
  return posts.size() > 1 ? ncclGroupEnd() : result;
}

/// Ranks with a buffer each. Allocating waits for NCCL's work, so it is done first.
struct Peers : Ranks {
  explicit Peers(const Table& values, int hang_seconds = 20)
      : Ranks(static_cast<int>(values.size()), {.gpus = 64, .lag_ms = 0, .hang_seconds = hang_seconds}),
        length(values[0].size()) {
    for (std::size_t r = 0; r < values.size(); ++r) {
      cudaSetDevice(static_cast<int>(r));
      buffers.push_back(upload(values[r], streams[r]));
    }
    cudaSetDevice(0);
  }

  ncclResult_t post(std::size_t rank, const std::vector<Post>& posts) const {
    return post_all(posts, buffers[rank], comms[rank], streams[rank]);
  }
  /// Posts, and says whether that reaches the stream without more from the peers.
  bool launches(std::size_t rank, const std::vector<Post>& posts) const {
    REQUIRE(post(rank, posts) == answer_of(rank));
    for (int polls = 0; polls < 9; ++polls) state_of(comms[rank]);
    return state_of(comms[rank]) == ncclSuccess;
  }
  /// Connects ranks 0 and 1 both ways. Each then has the other's first element as its last.
  void warm_up() const {
    post(0, {to(1), from(1, length - 1)});
    post(1, {to(0), from(0, length - 1)});
    settle_all();
    for (cudaStream_t each : streams) REQUIRE(cudaStreamSynchronize(each) == cudaSuccess);
  }
  bool hangs(std::size_t rank) const {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    return cudaStreamQuery(streams[rank]) == cudaErrorNotReady;
  }
  void abort_all() {
    for (ncclComm_t comm : std::exchange(comms, {})) ncclCommAbort(comm);
  }
  std::vector<int> values(std::size_t rank) const { return download(buffers[rank], length, streams[rank]); }

  std::size_t length;
  std::vector<int*> buffers;
};

std::vector<int> sequence(std::size_t count, int first) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// What `Child` passed to this process, or null in the parent.
const char* child_argument() { return std::getenv("CUDA_DOUBLE_TEST_CHILD"); }

/// Runs the test cases that match a pattern in a new process, as a forked one could not use CUDA.
class Child {
 public:
  Child(const std::string& pattern, const std::string& argument) {
    const std::string command = "ulimit -c 0; CUDA_DOUBLE_TEST_CHILD=" + argument + " exec /proc/" +
                                std::to_string(getpid()) + "/exe '--test-case=" + pattern + "' 2>&1";
    pipe_ = popen(command.c_str(), "r");
    REQUIRE(pipe_ != nullptr);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { pclose(pipe_); }

  /// Waits for its end.
  std::string output() {
    std::string text;
    for (int c = std::fgetc(pipe_); c != EOF; c = std::fgetc(pipe_)) text += static_cast<char>(c);
    return text;
  }

 private:
  std::FILE* pipe_ = nullptr;
};

}  // namespace

TEST_CASE("the double's sends and receives make an all-to-all, which counts as one collective") {
  for (const auto& [size, part] : {std::pair<std::size_t, std::size_t>{1, 3}, {3, 70'001}, {64, 1025}}) {
    Table in;
    for (std::size_t r = 0; r < size; ++r) in.push_back(sequence(2 * size * part, static_cast<int>(r) * 1'000'000));
    const Peers peers(in);
    for (std::size_t r = 0; r < size; ++r) {
      std::vector<Post> posts;
      for (std::size_t p = 0; p < size; ++p) {
        posts.push_back(from(static_cast<int>(p), (size + p) * part, part));
        posts.push_back(to(static_cast<int>(p), p * part, part));
      }
      REQUIRE(peers.post(r, posts) == answer_of(r));
    }
    peers.settle_all();
    for (std::size_t r = 0; r < size; ++r) {
      auto expected = in[r];
      for (std::size_t p = 0; p < size; ++p) std::copy_n(&in[p][r * part], part, &expected[(size + p) * part]);
      CHECK((peers.values(r) == expected));
    }
    CHECK(cuda_double::counters().collectives == 1);
  }
}

TEST_CASE("on the double, a group's sends match separate receives in order, and each link progresses alone") {
  const Peers peers({{1, 2, 3, 4}, {10, 20, 30, 40}, {100, 200, 300, 400}, {0, 0, 0, 0}});  // Rank 3 stays idle.
  using Calls = std::vector<std::pair<std::size_t, Post>>;
  bool connected = false;
  const Calls receives_first{{1, from(0, 3)}, {1, from(0, 2)}, {1, to(0)}, {2, to(0)}};
  const Calls sends_first{{2, to(0)}, {1, to(0)}, {1, from(0, 3)}, {1, from(0, 2)}};
  for (const Calls& calls : {receives_first, receives_first, sends_first}) {
    CHECK(peers.launches(0, {from(2, 3), from(1, 2), to(1, 0), to(1, 1)}) == connected);
    for (const auto& [rank, post] : calls) {
      if (connected) CHECK(cudaStreamQuery(peers.stream) == cudaErrorNotReady);
      CHECK(peers.launches(rank, {post}));
      if (connected) CHECK(cudaStreamSynchronize(peers.streams[rank]) == cudaSuccess);
    }
    peers.settle_all();
    connected = true;
    CHECK(peers.values(0) == std::vector{1, 2, 10, 100});
    CHECK(peers.values(1) == std::vector{10, 20, 2, 1});
  }
}

TEST_CASE("the double buffers no send, so two ranks that send first hang until they are aborted") {
  Peers peers({{1, 2, 3}, {10, 20, 30}});
  peers.warm_up();
  CHECK((peers.launches(0, {to(1)}) && peers.launches(0, {from(1, 1)})));
  CHECK((peers.launches(1, {to(0)}) && peers.launches(1, {from(0, 1)})));
  CHECK((peers.hangs(0) && peers.hangs(1)));
  ncclCommAbort(std::exchange(peers.comms[0], nullptr));
  CHECK(peers.hangs(1));
  peers.abort_all();
  CHECK(peers.values(0) == std::vector{1, 2, 10});
  CHECK(peers.values(1) == std::vector{10, 20, 1});
}

TEST_CASE("on the double, only the first use of each direction of a pair waits for the peer") {
  const Peers peers({{1}, {2}, {3}});
  for (const auto& [sender, receiver] : {std::pair{0, 1}, {1, 0}, {0, 2}}) {
    for (const bool connected : {false, true}) {
      CHECK(peers.launches(static_cast<std::size_t>(sender), {to(receiver)}) == connected);
      CHECK(peers.launches(static_cast<std::size_t>(receiver), {from(sender)}));
      peers.settle_all();
    }
  }
  CHECK_FALSE(peers.launches(1, {from(2)}));
  CHECK(peers.values(2) == std::vector{1});
}

TEST_CASE("on the double, a send follows its communicator's earlier work on another stream") {
  Peers peers({{1, 0}, {10, 0}});
  peers.warm_up();
  const auto sum = [&](std::size_t r) {
    ncclAllReduce(peers.buffers[r], peers.buffers[r], 1, ncclInt, ncclSum, peers.comms[r], peers.streams[r]);
  };
  sum(0), sum(1), peers.settle_all();
  sum(0), peers.settle_all();
  cudaStream_t other = peers.make_stream();
  post_all({to(0), from(0, 1)}, peers.buffers[0], peers.comms[0], other);
  peers.settle_all();
  CHECK(peers.hangs(2));
  sum(1), peers.settle_all();
  CHECK(peers.download(peers.buffers[0], 2, other) == std::vector{22, 22});
}

TEST_CASE("on the double, a send and a receive that disagree hang until they are aborted") {
  for (const Post& receive : {from(0, 0, 1), Post{false, 0, 0, 2, ncclFloat}}) {
    Peers peers({{1, 2}, {10, 20}});
    peers.post(0, {to(1, 0, 2)});
    peers.post(1, {receive});
    peers.settle_all();
    while (!complained_of("rank 1 is in ncclRecv")) REQUIRE(peers.hangs(1));
    CHECK((peers.hangs(0) && peers.hangs(1)));
    peers.abort_all();
    CHECK(peers.values(1) == std::vector{10, 20});
    (void)cuda_double::take_complaints();
  }
}

TEST_CASE("the double refuses a bad send or receive, and skips an empty one") {
  Peers peers({{1, 2, 3}, {10, 20, 30}});
  const auto refused = [&](const std::vector<Post>& posts, ncclResult_t error, const char* words) {
    return peers.post(0, posts) == error && complained_of(words);
  };
  CHECK(refused({to(2)}, ncclInvalidArgument, "peer"));
  CHECK(refused({to(1), from(-1, 1)}, ncclInvalidArgument, "peer"));
  CHECK(refused({{true, 1, 0, 1, ncclNumTypes}}, ncclInvalidArgument, "type"));
  CHECK(refused({from(1, 2, 2)}, ncclInvalidArgument, "past the end"));
  CHECK(refused({{true, 1, 1, 1, ncclDouble}}, ncclInvalidArgument, "misaligned"));
  CHECK(refused({to(1), from(1)}, ncclInvalidArgument, "overlaps"));
  CHECK(refused({to(0, 0, 2), from(0, 1, 2)}, ncclInvalidArgument, "overlaps"));
  CHECK(refused({to(0)}, ncclInvalidUsage, "same group"));
  CHECK(refused({to(1), from(0, 1)}, ncclInvalidUsage, "same group"));
  int host = 0;
  CHECK(post_all({to(1)}, &host, peers.comms[0], peers.stream) == ncclInvalidArgument);
  CHECK(complained_of("not device memory"));
  ncclGroupStart();
  peers.post(0, {to(1)});
  post_all({to(1)}, peers.buffers[0], peers.comms[0], peers.make_stream());
  CHECK((ncclGroupEnd() == ncclInvalidUsage && complained_of("one stream")));

  CHECK(peers.launches(0, {to(1, 0, 0), from(0, 0, 0)}));
  CHECK(cuda_double::counters().collectives == 0);
  CHECK(peers.launches(0, {to(0), from(0), to(0), from(0, 2)}));  // The first pair is in place.
  CHECK(peers.values(0) == std::vector{1, 2, 1});
}

TEST_CASE("the double replays a captured send to oneself") {
  const Peers peers(Table{{1, 2, 3}});
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  CHECK(peers.launches(0, {to(0), from(0, 0)}));  // In place, to connect.
  REQUIRE(cudaStreamBeginCapture(peers.stream, cudaStreamCaptureModeThreadLocal) == cudaSuccess);
  CHECK(peers.launches(0, {to(0, 1), from(0, 2)}));
  CHECK(peers.launches(0, {to(0, 0), from(0, 1)}));
  REQUIRE(cudaStreamEndCapture(peers.stream, &graph) == cudaSuccess);
  REQUIRE(cudaGraphInstantiateWithFlags(&runnable, graph, 0) == cudaSuccess);
  for (const int last : {2, 1}) {
    cudaGraphLaunch(runnable, peers.stream);
    CHECK(peers.values(0) == std::vector{1, 1, last});
  }
  cudaGraphExecDestroy(runnable);
  cudaGraphDestroy(graph);
}

TEST_CASE("the double's faults strike sends and receives") {
  for (const auto& [fault, state] : {std::pair{"stall:1", ncclSuccess},
                                     {"network:1", ncclRemoteError},
                                     {"ncclSend:1", ncclSystemError},
                                     {"ncclRecv:1", ncclSystemError}}) {
    const Peers peers(Table{{1, 2}});
    cuda_double::inject(fault);
    const bool fails_at_once = state == ncclSystemError;
    CHECK(peers.post(0, {to(0), from(0, 1)}) == (fails_at_once ? state : ncclSuccess));
    while (settle(peers.comms[0]) != state) REQUIRE(peers.hangs(0));
    CHECK(cuda_double::faults_struck() == 1);
    CHECK((fails_at_once ? peers.values(0) == std::vector{1, 2} : peers.hangs(0)));
  }
}

TEST_CASE("the double reports a send that waits beyond the hang limit") {
  if (child_argument() == nullptr) {
    const std::string output = Child("*beyond the hang limit", "1").output();
    CHECK_MESSAGE(output.find("nothing matches ncclSend(count 1") != std::string::npos, output);
    return;
  }
  const Peers peers({{1, 2}, {10, 20}}, 1);
  peers.warm_up();
  peers.launches(0, {to(1)});
  std::this_thread::sleep_for(std::chrono::seconds(10));
}

TEST_CASE("the double sends between processes, on blocking communicators") {
  Fixture machine({.lag_ms = 0, .hang_seconds = 20});
  const int rank = child_argument() != nullptr ? 1 : 0;
  ncclUniqueId id{};
  std::optional<Child> child;
  if (rank == 0) {
    REQUIRE(ncclGetUniqueId(&id) == ncclSuccess);
    std::string text;
    for (const char byte : id.internal) text += std::to_string(static_cast<unsigned char>(byte)) + ",";
    child.emplace("*sends between processes*", text);
  } else {
    std::istringstream text(child_argument());
    std::string number;
    for (char& byte : id.internal) byte = static_cast<char>(std::getline(text, number, ',') ? std::stoi(number) : 0);
  }

  constexpr std::size_t part = 70'001;
  cudaSetDevice(rank);
  cudaStream_t stream = machine.make_stream();
  int* x = machine.upload(sequence(2 * part, rank * 1'000'000), stream);
  ncclComm_t comm = nullptr;
  REQUIRE(ncclCommInitRank(&comm, 2, id, rank) == ncclSuccess);
  if (rank == 0) {
    CHECK(post_all({to(1, 0, part), from(1, part, part)}, x, comm, stream) == ncclSuccess);
  } else {
    CHECK(post_all({from(0, part, part)}, x, comm, stream) == ncclSuccess);
    CHECK(post_all({to(0, 0, part)}, x, comm, stream) == ncclSuccess);
  }
  CHECK((machine.download(x + part, part, stream) == sequence(part, (1 - rank) * 1'000'000)));
  CHECK(ncclCommDestroy(comm) == ncclSuccess);
  if (!child) return;
  const std::string output = child->output();
  CHECK_MESSAGE(output.find("Status: SUCCESS") != std::string::npos, output);
}

TEST_CASE("on the double, a blocking first send blocks until its communicator is aborted") {
  Fixture machine({.lag_ms = 0, .hang_seconds = 20});
  int* x = machine.upload(std::vector{1});
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  std::array<ncclComm_t, 2> comms{};
  std::thread peer([&] { cudaSetDevice(1), ncclCommInitRank(&comms[1], 2, id, 1); });
  ncclCommInitRank(comms.data(), 2, id, 0);
  peer.join();
  std::thread sender([&] { CHECK(post_all({to(1)}, x, comms[0], machine.stream) == ncclInvalidArgument); });
  while (state_of(comms[0]) != ncclInProgress) std::this_thread::yield();
  for (ncclComm_t comm : comms) ncclCommAbort(comm);
  sender.join();
  CHECK(complained_of("no such communicator"));
}

TEST_CASE("the double runs communicators on subsets of the ranks, on one stream, while others come and go") {
  const Peers peers({{1, 0}, {10, 0}, {100, 0}});
  const auto join = [](std::array<int, 2> gpus) {
    ncclUniqueId id;
    REQUIRE(ncclGetUniqueId(&id) == ncclSuccess);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    std::array<ncclComm_t, 2> comms{};
    for (std::size_t r = 0; r < 2; ++r) {
      cudaSetDevice(gpus[r]);
      ncclCommInitRankConfig(&comms[r], 2, id, static_cast<int>(r), &config);
    }
    for (ncclComm_t comm : comms) REQUIRE(settle(comm) == ncclSuccess);
    return comms;
  };
  const auto pass = [&](std::array<ncclComm_t, 2> comms, std::size_t sender, std::size_t receiver, std::size_t at) {
    post_all({to(1, at)}, peers.buffers[sender], comms[0], peers.streams[sender]);
    post_all({from(0, 1)}, peers.buffers[receiver], comms[1], peers.streams[receiver]);
    for (ncclComm_t comm : comms) REQUIRE(settle(comm) == ncclSuccess);
  };

  const auto lasting = join({0, 2});
  for (int round = 0; round < 2; ++round) {
    for (std::size_t r = 0; r < 3; ++r) {
      ncclAllReduce(peers.buffers[r], peers.buffers[r], 1, ncclInt, ncclSum, peers.comms[r], peers.streams[r]);
    }
    peers.settle_all();
    pass(lasting, 0, 2, 0);
    const auto brief = join({2, 1});
    pass(brief, 2, 1, 1);
    for (ncclComm_t comm : brief) CHECK(ncclCommDestroy(comm) == ncclSuccess);
    CHECK(peers.values(1) == std::vector(2, round == 0 ? 111 : 333));
  }
  for (ncclComm_t comm : lasting) CHECK(ncclCommDestroy(comm) == ncclSuccess);
}

TEST_CASE("the double shows ThreadSanitizer a message's buffers, and that only the receive follows the send" *
          doctest::skip(!cuda_double::sanitizer::watches_threads())) {
  if (child_argument() == nullptr) {
    for (const std::string touch : {"after-receive", "during-send", "during-receive", "after-send"}) {
      const std::string output = Child("*shows ThreadSanitizer*", touch).output();
      const char* expected = touch == "after-receive" ? "Status: SUCCESS" : "data race";
      CHECK_MESSAGE(output.find(expected) != std::string::npos, touch, output);
      if (touch == "after-receive") CHECK_MESSAGE(output.find("data race") == std::string::npos, output);
    }
    return;
  }
  const std::string touch = child_argument();
  const Peers peers(Table{{1}, {10}});
  for (cudaStream_t stream : peers.streams) cudaStreamSynchronize(stream);
  peers.post(0, {to(1)});
  peers.post(1, {from(0)});
  peers.settle_all();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));  // Time orders nothing.
  if (touch == "after-receive") cudaStreamSynchronize(peers.streams[1]);
  if (touch == "after-send") cudaStreamSynchronize(peers.streams[0]);
  *peers.buffers[touch == "after-receive" || touch == "during-send" ? 0 : 1] = 7;
}

}  // namespace double_test
