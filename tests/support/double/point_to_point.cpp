// Carries sends and receives. A group takes turns at its links and never waits on just one, so each direction of each
// pair progresses alone.
#include <cstring>
#include <utility>

#include "machine.hpp"
#include "segment.hpp"

namespace cuda_double {
namespace {

/// Ranks in one process name the same address for the same link. No two links share one, as that would hide races.
void* link_token(int segment, std::size_t link) {
  const Lock lock;
  static auto& tokens = *new std::map<std::pair<int, std::size_t>, std::int64_t>;
  return &tokens[{segment, link}];
}

std::size_t end_of(Direction direction) { return static_cast<std::size_t>(direction); }

std::string describe(const Message& message) {
  return (message.direction == Direction::send ? "ncclSend(count " : "ncclRecv(count ") +
         std::to_string(message.envelope.count) + ", type " + std::to_string(message.envelope.type) + ", peer " +
         std::to_string(message.peer) + ")";
}

}  // namespace

/// What is left of a group's messages on one link.
struct Wire::Queue {
  std::deque<Message> messages;
  std::size_t offset = 0;  ///< Into the first.
};

std::size_t Wire::link_of(const Message& message) const {
  const bool sends = message.direction == Direction::send;
  return static_cast<std::size_t>(sends ? rank_ * size_ + message.peer : message.peer * size_ + rank_);
}

void Wire::connect(const Message& message) {
  segment_->links[link_of(message)].connected[end_of(message.direction)] = true;
}

bool Wire::is_connected(const Message& message) const {
  const auto& ends = segment_->links[link_of(message)].connected;
  return ends[0] && ends[1];
}

/// Takes the first message one step on, if it is this rank's turn. A mismatch returns only when this rank is aborted.
bool Wire::advance(Queue& queue) {
  using State = Segment::Link::State;
  const Message& message = queue.messages.front();
  const bool sends = message.direction == Direction::send;
  const std::size_t index = link_of(message);
  Segment::Link& link = segment_->links[index];
  const State state = link.state;
  if (sends != (state == State::asked)) return false;

  const auto hand_over = [&](State next) {
    link.state = next;
    ring(message.peer);
  };
  link.envelopes[end_of(message.direction)] = message.envelope;
  if (state == State::idle) return hand_over(State::asked), true;

  const Direction opposite = sends ? Direction::receive : Direction::send;
  const Message theirs{.direction = opposite, .peer = rank_, .envelope = link.envelopes[end_of(opposite)]};
  if (theirs.envelope != message.envelope) {
    if (sends) hand_over(State::filled);  // So that the receiver's process complains too.
    const auto why = "rank " + std::to_string(rank_) + " is in " + describe(message) + " and rank " +
                     std::to_string(message.peer) + " in " + describe(theirs);
    Lock().complain(why);
    return stall(why), false;
  }

  const std::size_t room =
      std::min(Segment::chunk_bytes, segment_->link_data.size() / static_cast<std::size_t>(size_ * size_));
  const std::size_t bytes = std::min(room, message.bytes() - queue.offset);
  std::byte* chunk = segment_->link_data.data() + index * room;
  std::byte* buffer = static_cast<std::byte*>(message.buffer) + queue.offset;
  sends ? std::memcpy(chunk, buffer, bytes) : std::memcpy(buffer, chunk, bytes);
  queue.offset += bytes;
  const bool ended = queue.offset == message.bytes();
  // Nothing orders a receive before its send's end, because NCCL may buffer a small message.
  if (ended) sends ? sanitizer::release(link_token(id_, index)) : sanitizer::acquire(link_token(id_, index));
  hand_over(sends ? State::filled : ended ? State::idle : State::asked);
  if (ended) {
    queue.messages.pop_front();
    queue.offset = 0;
  }
  return true;
}

void Wire::run(const std::vector<Message>& messages) {
  std::map<std::pair<Direction, int>, Queue> queues;
  for (const Message& message : messages) {
    message.direction == Direction::send ? sanitizer::reads(message.buffer, message.bytes())
                                         : sanitizer::writes(message.buffer, message.bytes());
    queues[{message.direction, message.peer}].messages.push_back(message);
  }

  const auto& doorbell = segment_->seats[static_cast<std::size_t>(rank_)].doorbell;
  for (int naps = 0; !queues.empty();) {
    const std::uint32_t rung = doorbell;  // Read first, so that no change after it is slept through.
    bool advanced = false;
    for (auto& [key, queue] : queues) advanced |= !aborted_ && advance(queue);
    if (aborted_) return;
    std::erase_if(queues, [](const auto& entry) { return entry.second.messages.empty(); });
    if (advanced) {
      naps = 0;
    } else {
      const Message& unmatched = queues.begin()->second.messages.front();
      sleep_unless_changed(doorbell, rung, naps, "nothing matches " + describe(unmatched));
    }
  }
}

}  // namespace cuda_double
