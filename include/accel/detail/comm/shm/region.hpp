/// @file
/// Memory shared by the ranks of one host: a memfd passed over an abstract socket. It has no name, so it needs no
/// /dev/shm and vanishes with its last user. Its pages are reserved up front, so touching them never raises SIGBUS.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/control/group_context.hpp>
#include <accel/detail/net/socket.hpp>

#include <sys/mman.h>
#include <sys/socket.h>
#include <array>
#include <cstddef>
#include <cstring>
#include <memory>

namespace accel::detail {

/// A one-byte message with room for a descriptor.
class FdMessage {
 public:
  static void send(const Fd& socket, const Fd& file) noexcept {
    FdMessage message;
    cmsghdr* header = CMSG_FIRSTHDR(&message.message_);
    header->cmsg_len = CMSG_LEN(sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    const int fd = file.get();
    std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
    (void)::sendmsg(socket.get(), &message.message_,
                    MSG_NOSIGNAL);  // If the rank has died, the coordinator will say so.
  }

  /// An empty Fd if none has come.
  static Fd receive(const Fd& socket) noexcept {
    FdMessage message;
    int fd = -1;
    if (::recvmsg(socket.get(), &message.message_, MSG_CMSG_CLOEXEC) == 1) {
      if (const cmsghdr* header = CMSG_FIRSTHDR(&message.message_)) std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
    }
    return Fd(fd);
  }

 private:
  FdMessage() noexcept {
    message_.msg_iov = &payload_;
    message_.msg_iovlen = 1;
    message_.msg_control = rights_.data();
    message_.msg_controllen = rights_.size();
  }

  char byte_ = 0;
  iovec payload_{&byte_, 1};
  msghdr message_{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> rights_{};
};

class SharedRegion {
 public:
  /// A collective call of the whole group, which gives each host `bytes` of zeroes.
  SharedRegion(GroupContext& group, std::size_t bytes) : memory_(nullptr, Unmap{bytes}) {
    const Fd file = group.world().local_rank == 0 ? create_and_share(group, bytes) : fetch(group);
    void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (memory == MAP_FAILED) throw_errno("mapping shared memory");
    memory_.reset(static_cast<std::byte*>(memory));
  }

  [[nodiscard]] std::byte* data() const noexcept { return memory_.get(); }

 private:
  static constexpr const char* purpose = "shared memory";

  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* memory) const noexcept { ::munmap(memory, bytes); }
  };

  static Fd create_and_share(GroupContext& group, std::size_t bytes) {
    Fd file(check_errno(::memfd_create("accel", MFD_CLOEXEC), "creating shared memory"));
    int error = EINTR;
    while (error == EINTR) error = ::posix_fallocate(file.get(), 0, static_cast<off_t>(bytes));
    if (error != 0) throw_errno(cat("reserving ", bytes, " bytes of shared memory"), error);
    const std::string token = random_token();
    const Fd listener = listen_on(local_address(token));
    group.all_gather_text(token, purpose);
    Deadline deadline(group.job(), group.job().newest_call());
    for (int served = 1; served < group.world().local_size;) {
      if (const Fd socket = accept_from(listener)) {
        FdMessage::send(socket, file);
        ++served;
      } else if (!await(listener.get(), POLLIN, 0.05)) {
        deadline.poll();
      }
    }
    return file;
  }

  static Fd fetch(GroupContext& group) {
    const int leader = group.first_on_host();
    const Address address = local_address(group.all_gather_text({}, purpose)[static_cast<std::size_t>(leader)]);
    Fd socket;
    for (Deadline deadline(group.job(), group.job().newest_call());; deadline.poll()) {
      if (!socket) socket = try_connect(address, 0.05);
      await(socket.get(), POLLIN, 0.05);
      if (Fd file = FdMessage::receive(socket)) return file;
    }
  }

  std::unique_ptr<std::byte, Unmap> memory_;
};

}  // namespace accel::detail
