/// @file
/// Memory shared by the ranks of one host: a memfd passed over an abstract socket. It has no name, so it needs no
/// /dev/shm and vanishes with its last user. Its pages are reserved up front, so touching them never raises SIGBUS.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/bits.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/control/group_context.hpp>
#include <accel/detail/net/socket.hpp>

#include <sys/mman.h>
#include <sys/socket.h>
#include <array>
#include <cstddef>
#include <cstdint>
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
  static constexpr const char* purpose = "shared memory";

  /// A collective call of the whole group, which gives each host `bytes` of zeroes.
  SharedRegion(GroupContext& group, std::size_t bytes) : SharedRegion(group, bytes, 0, bytes) {}

  /// The same, but this rank reserves only `count` bytes from `first` on, which then lie near its core. Bytes that no
  /// rank has reserved yet must not be touched.
  SharedRegion(GroupContext& group, std::size_t bytes, std::size_t first, std::size_t count)
      : mapping_(nullptr, Unmap{bytes + huge_page_bytes}) {
    const Fd file = group.world().local_rank == 0 ? create_and_share(group) : fetch(group);
    void* const room = ::mmap(nullptr, bytes + huge_page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED) throw_errno("mapping shared memory");
    mapping_.reset(static_cast<std::byte*>(room));
    data_ = mapping_.get() + (0 - reinterpret_cast<std::uintptr_t>(room)) % huge_page_bytes;
    if (::mmap(data_, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), 0) == MAP_FAILED) {
      throw_errno("mapping shared memory");
    }
    ask_for_huge_pages(file, first, count);
    reserve(file, first, count);
  }

  [[nodiscard]] std::byte* data() const noexcept { return data_; }

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* memory) const noexcept { ::munmap(memory, bytes); }
  };

  static void reserve(const Fd& file, std::size_t first, std::size_t count) {
    int error = count == 0 ? 0 : EINTR;
    while (error == EINTR) error = ::posix_fallocate(file.get(), static_cast<off_t>(first), static_cast<off_t>(count));
    if (error != 0) throw_errno(cat("reserving ", count, " bytes of shared memory"), error);
  }

  /// Most systems give shared memory none by themselves. MADV_COLLAPSE, since Linux 6.1, makes one of a range that has
  /// at least one page.
  void ask_for_huge_pages(const Fd& file, std::size_t first, std::size_t count) const {
    constexpr int collapse = 25;
    for (std::size_t end = first + huge_page_bytes; end <= first + count; end += huge_page_bytes) {
      reserve(file, end - 1, 1);
      if (::madvise(data_ + end - huge_page_bytes, huge_page_bytes, collapse) != 0 && errno != EAGAIN) return;
    }
  }

  static Fd create_and_share(GroupContext& group) {
    Fd file(check_errno(::memfd_create("accel", MFD_CLOEXEC), "creating shared memory"));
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

  std::unique_ptr<std::byte, Unmap> mapping_;
  std::byte* data_ = nullptr;  // Aligned to a huge page.
};

}  // namespace accel::detail
