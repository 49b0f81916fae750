// The coordinator's comparison of calls, with the ranks' ends of it and no sockets between.
#include <support/errors.hpp>

#include <accel/detail/control/call_checker.hpp>
#include <accel/detail/control/call_registry.hpp>

#include <doctest/doctest.h>

#include <deque>
#include <set>
#include <utility>

namespace test::call_checker {

using namespace accel::detail;

class Ranks {
 public:
  explicit Ranks(int count)
      : ranks_(static_cast<std::size_t>(count)),
        checker_(
            count, [this](int rank, const Message& message) { to_ranks_.emplace_back(rank, message); },
            [this](const Failure& one) { failure = failure.empty() ? one.text : failure; }) {}

  void call(int rank, std::size_t times, std::size_t count = 1) {
    const auto sequence = registry(rank).sequence({});
    for (Call one{.operation = Operation::all_reduce, .count = count}; times > 0; --times) sequence->append(one);
  }

  void heartbeat() {
    for (int rank = 0; std::cmp_less(rank, ranks_.size()); ++rank) send(rank, registry(rank).progress());
    checker_.compare_all();
    answer();
  }

  void leave(int rank) {
    send(rank, registry(rank).progress());
    send(rank, registry(rank).history(MessageType::close, 0, 64));
    registry(rank).close(0);
    answer();
  }

  std::string failure;
  std::size_t bytes = 0;

 private:
  CallRegistry& registry(int rank) { return ranks_[static_cast<std::size_t>(rank)]; }

  void send(int rank, Message message) {
    bytes += message.bytes().size();
    checker_.handle(rank, message);
  }

  void answer() {
    for (; !to_ranks_.empty(); to_ranks_.pop_front()) {
      auto& [rank, question] = to_ranks_.front();
      bytes += question.bytes().size();
      if (const auto reply = registry(rank).answer(question)) send(rank, *reply);
    }
  }

  std::vector<CallRegistry> ranks_;
  std::deque<std::pair<int, Message>> to_ranks_;
  CallChecker checker_;
};

TEST_CASE("control traffic does not depend on the rate of calls") {
  const auto traffic = [](std::size_t calls_per_heartbeat) {
    Ranks ranks(8);
    for (int rank = 0; rank < 8; ++rank) ranks.call(rank, static_cast<std::size_t>(rank));
    for (int beat = 0; beat < 5; ++beat) {
      for (int rank = 0; rank < 8; ++rank) ranks.call(rank, calls_per_heartbeat);
      ranks.heartbeat();
    }
    CHECK(ranks.failure.empty());
    return ranks.bytes;
  };
  CHECK(traffic(1) == traffic(1000));
  CHECK(traffic(1) < 8 * 5 * 130);
}

TEST_CASE("the first call that differs is named, however far the ranks have gone on, and however unevenly") {
  Ranks ranks(3);
  for (int rank = 0; rank < 3; ++rank) {
    ranks.call(rank, 500);
    ranks.call(rank, 1, rank == 2 ? 7 : 1);
    ranks.call(rank, 900 - 300 * static_cast<std::size_t>(rank));
  }
  ranks.heartbeat();
  check_mentions(ranks.failure, {"rank 0: all_reduce #501 (1 x", "rank 2: all_reduce #501 (7 x"});
}

TEST_CASE("a mismatch that the ranks' logs have forgotten still fails the job") {
  Ranks ranks(2);
  ranks.call(0, 1, 7);
  ranks.call(0, 3 * CallLog::capacity);
  ranks.call(1, 1 + CallLog::capacity);
  ranks.heartbeat();
  CHECK(ranks.failure.empty());
  ranks.call(1, 2 * CallLog::capacity);
  ranks.heartbeat();
  check_mentions(ranks.failure, {"ranks disagree", "earlier"});
}

TEST_CASE("a mismatch in the last calls is named after the ranks have left") {
  Ranks ranks(2);
  for (int rank = 0; rank < 2; ++rank) {
    ranks.call(rank, 100);
    ranks.call(rank, 1, rank == 0 ? 2 : 3);
    ranks.call(rank, rank == 0 ? 5 : 9);
    ranks.leave(rank);
  }
  check_mentions(ranks.failure, {"#101 (2 x", "#101 (3 x"});
}

TEST_CASE("ranks that leave after unequal numbers of calls are named") {
  Ranks ranks(2);
  ranks.call(1, 1);
  for (int rank = 0; rank < 2; ++rank) ranks.leave(rank);
  check_mentions(ranks.failure, {"rank 0 finished without making all_reduce #1", "which rank 1 made"});
}

TEST_CASE("a heartbeat is bounded, always has the collectives, and gives every pair its turn") {
  CallRegistry registry;
  std::set<int> reported;
  for (int beat = 0; beat < 5; ++beat) {
    Call call;
    for (int peer = 1; peer <= 20; ++peer) registry.sequence({0, 0, peer})->append(call);
    registry.sequence({})->append(call);
    std::size_t entries = 0;
    for (Message message = registry.progress(4); !message.at_end(); ++entries)
      reported.insert(Position::read(message).sequence.to);
    CHECK(entries == 5);
  }
  CHECK(reported.size() == 21);
}

}  // namespace test::call_checker
