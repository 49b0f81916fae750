/// @file
/// The base of a collective call in which some ranks use files. One rank's error is thrown on all of them.
#pragma once

#include <accel/detail/comm/executor.hpp>

#include <array>
#include <string>
#include <utility>

namespace accel::detail {

template <Backend B>
class FileWork {
 public:
  void set_caller(const Caller& caller) noexcept { caller_ = caller; }

 protected:
  FileWork(ProcessGroup<B>& group, const char* purpose, const Caller& caller)
      : group_(group), caller_(caller), purpose_(purpose) {}

  /// Runs `work` if it is this rank's turn and nothing has gone wrong, and holds back its error until `agree`.
  template <class Work>
  void attempt(bool turn, const Work& work) {
    if (!turn || !error_.empty()) return;
    try {
      work();
    } catch (const SystemError& error) {
      const std::string where = cat(" (on ", group_.executor().context().host(group_.rank()).name, ").");
      error_ = cat('S', error.message(), error.message().ends_with(").") ? "" : where);
    } catch (const UsageError& error) {
      error_ = cat('U', error.message());
    } catch (const NumericError& error) {
      error_ = cat('N', error.message());
    }
  }

  void agree() {
    std::string nothing;
    run(Operation::barrier, 0, nothing);
    for (const auto& text : group_.gather(std::exchange(error_, {}), {}, caller_)) {
      if (text.empty()) continue;
      const std::string message(text.begin() + 1, text.end());
      if (text[0] == 'N') throw NumericError(message);
      text[0] == 'S' ? throw SystemError(message) : throw UsageError(message);
    }
  }

  /// A slow disk is no dead rank, so these calls have no deadline.
  void run(Operation operation, int root, std::string& bytes) {
    const Call call{.operation = operation,
                    .no_timeout = true,
                    .root = root,
                    .count = bytes.size(),
                    .purpose = purpose_,
                    .caller = caller_};
    const bool receives = operation != Operation::reduce || group_.rank() == root;
    group_.executor().complete({call, bytes.data(), receives ? bytes.data() : nullptr}, true);
  }

  std::string share(std::string text, int root) {
    std::array size{text.size()};
    group_.broadcast(size, root, caller_);
    text.resize(size[0]);
    run(Operation::broadcast, root, text);
    return text;
  }

  ProcessGroup<B>& group_;
  Caller caller_;
  std::string error_;  // A letter for the kind of error, then its message.

 private:
  const char* purpose_;
};

}  // namespace accel::detail
