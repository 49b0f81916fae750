// Runs a kernel on its stream's thread, block by block. A block's threads are coroutines that switch only at a barrier
// or a shuffle, so a kernel with neither is a plain loop. Even blocks run their threads last to first, so that code
// which counts on thread 0 being early, without a barrier, goes wrong.
#include <sys/mman.h>
#include <ucontext.h>

#include <array>

#include "kernel.hpp"
#include "machine.hpp"

// NOLINTBEGIN(*-non-const-global-variables)
constinit thread_local uint3 threadIdx{};
constinit thread_local uint3 blockIdx{};
constinit thread_local uint3 blockDim{};
constinit thread_local uint3 gridDim{};
// NOLINTEND(*-non-const-global-variables)

namespace cuda_double {
namespace {

constexpr unsigned warp_size = 32;
constexpr unsigned max_block = 1024;
constexpr std::size_t stack_bytes = std::size_t{256} << 10U;

/// The builtin jumps save three registers and make no system call, unlike swapcontext, and no sanitizer hooks them.
using Jump = std::array<void*, 5>;

// GCC would look inside a merely uninlined function, and keep values across it in registers that it seems not to use.
#ifdef __clang__
#define OPAQUE gnu::noinline
#else
#define OPAQUE gnu::noipa
#endif

[[noreturn, OPAQUE]] void jump_to(Jump& target) { __builtin_longjmp(target.data(), 1); }

[[OPAQUE]] void switch_to(Jump& save, Jump& target) {
  if (__builtin_setjmp(save.data()) == 0) jump_to(target);
}

[[OPAQUE]] void switch_to(Jump& save, const ucontext_t& target) {
  if (__builtin_setjmp(save.data()) == 0) setcontext(&target);
}

/// Opens once every one of its threads has arrived or ended.
struct Barrier {
  unsigned alive = 0;
  unsigned arrived = 0;
  unsigned round = 0;

  void open_if_full() {
    if (arrived == 0 || arrived != alive) return;
    arrived = 0;
    ++round;
  }
};

struct Warp {
  Barrier barrier;
  std::array<std::array<std::uint64_t, warp_size>, 2> bits{};  // Two rounds, so that a shuffle takes one barrier.
  std::array<unsigned, 2> givers{};
};

struct Fiber {
  Fiber() {
    const Lock lock;
    if (lock->spare_stacks.empty()) {
      stack = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
      if (stack == MAP_FAILED) die("no memory for a kernel thread's stack");
    } else {
      stack = lock->spare_stacks.back();
      lock->spare_stacks.pop_back();
      sanitizer::acquire(stack);  // From a stream that has ended.
    }
  }
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() {
    sanitizer::unpoison(stack, stack_bytes);
    const Lock lock;
    sanitizer::release(stack);
    lock->spare_stacks.push_back(stack);
  }

  void* stack = nullptr;
  Jump jump{};
  unsigned thread = 0;
  const Barrier* waits_at = nullptr;
  unsigned waits_in_round = 0;
};

class Block {
 public:
  static Block& current() {
    thread_local Block block;
    return block;
  }

  /// False if its threads wait at barriers that can never open.
  bool run(const std::function<void()>& body, unsigned threads, bool backward) {
    body_ = &body;
    threads_ = threads;
    backward_ = backward;
    started_ = 0;
    barrier_ = {.alive = threads};
    for (unsigned first = 0; first < threads; first += warp_size) {
      warps_[first / warp_size].barrier = {.alive = std::min(warp_size, threads - first)};
    }
    std::size_t used = 0;
    for (; started_ < threads; ++used) enter(used);
    while (barrier_.alive > 0) {
      bool moved = false;
      for (std::size_t i = 0; i < used; ++i) {
        const Fiber& fiber = fibers_[i];
        if (fiber.waits_at == nullptr || fiber.waits_at->round == fiber.waits_in_round) continue;
        enter(i);
        moved = true;
      }
      if (moved) continue;
      fibers_.clear();
      return false;
    }
    return true;
  }

  void wait_for_block() { wait_at(barrier_); }

  [[nodiscard]] unsigned lane() const { return running_->thread % warp_size; }

  std::uint64_t exchange(unsigned mask, std::uint64_t bits, unsigned source) {
    if (mask != ~0U) die("it runs only shuffles of a whole warp");
    Warp& warp = warps_[running_->thread / warp_size];
    const unsigned side = warp.barrier.round % 2;
    if (warp.barrier.arrived == 0) warp.givers[side] = 0;
    warp.bits[side][lane()] = bits;
    warp.givers[side] |= 1U << lane();
    wait_at(warp.barrier);
    return (warp.givers[side] >> source & 1U) != 0 ? warp.bits[side][source] : ~std::uint64_t{0};  // Undefined: NaN.
  }

 private:
  void enter(std::size_t index) {
    if (index < fibers_.size()) {
      running_ = &fibers_[index];
      return switch_to(scheduler_, running_->jump);
    }
    running_ = &fibers_.emplace_back();
    getcontext(&context_);
    context_.uc_stack = {.ss_sp = running_->stack, .ss_flags = 0, .ss_size = stack_bytes};
    makecontext(&context_, [] { current().run_threads(); }, 0);
    switch_to(scheduler_, context_);
  }

  /// A fiber takes the block's next thread for as long as its last one ended without waiting.
  [[noreturn]] void run_threads() {
    for (Fiber& self = *running_;; switch_to(self.jump, scheduler_)) {
      while (started_ < threads_) {
        self.thread = backward_ ? threads_ - 1 - started_ : started_;
        ++started_;
        const uint3 size = blockDim;
        threadIdx = {self.thread % size.x, self.thread / size.x % size.y, self.thread / size.x / size.y};
        (*body_)();
        for (Barrier* barrier : {&barrier_, &warps_[self.thread / warp_size].barrier}) {
          --barrier->alive;
          barrier->open_if_full();
        }
      }
    }
  }

  void wait_at(Barrier& barrier) {
    Fiber& self = *running_;
    const uint3 thread = threadIdx;
    self.waits_at = &barrier;
    self.waits_in_round = barrier.round;
    ++barrier.arrived;
    barrier.open_if_full();
    switch_to(self.jump, scheduler_);
    self.waits_at = nullptr;
    threadIdx = thread;
  }

  std::deque<Fiber> fibers_;
  Fiber* running_ = nullptr;
  Jump scheduler_{};
  ucontext_t context_{};
  const std::function<void()>* body_ = nullptr;
  unsigned threads_ = 0;
  unsigned started_ = 0;
  bool backward_ = false;
  Barrier barrier_;
  std::array<Warp, max_block / warp_size> warps_;
};

bool run_grid(dim3 grid, dim3 block, const std::function<void()>& body) {
  const sanitizer::Shown shown;
  gridDim = grid;
  blockDim = block;
  for (std::uint64_t i = 0; i < std::uint64_t{grid.x} * grid.y * grid.z; ++i) {
    blockIdx = {static_cast<unsigned>(i % grid.x), static_cast<unsigned>(i / grid.x % grid.y),
                static_cast<unsigned>(i / grid.x / grid.y)};
    if (!Block::current().run(body, block.x * block.y * block.z, i % 2 == 0)) return false;
  }
  return true;
}

}  // namespace

void block_barrier() { Block::current().wait_for_block(); }

unsigned lane() { return Block::current().lane(); }

std::uint64_t exchange(unsigned mask, std::uint64_t bits, unsigned source) {
  return Block::current().exchange(mask, bits, source);
}

cudaError_t launch_on_host(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  Call call("cudaLaunchKernel");
  if (const auto error = call.begin(cudaErrorNoKernelImageForDevice)) return error;
  const auto stream = call.stream(config.stream, call.device());
  if (!stream) return call.fail(cudaErrorInvalidResourceHandle);
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  const std::uint64_t threads = std::uint64_t{block.x} * block.y * block.z;
  if (threads == 0 || threads > max_block || block.z > 64 || std::uint64_t{grid.x} * grid.y * grid.z == 0 ||
      grid.x > 0x7fffffffU || grid.y > 65535 || grid.z > 65535) {
    return call.refuse(call.fail(cudaErrorInvalidConfiguration), "the grid or the block is empty or too large");
  }
  if (config.dynamicSmemBytes != 0) {
    return call.refuse(call.fail(cudaErrorInvalidValue), "the double has only static shared memory");
  }
  ++call.counters().kernels;
  call.counters().blocks += std::int64_t{grid.x} * grid.y * grid.z;
  const int device = call.device();
  const bool faulty = call.strikes("kernel", device);
  enqueue(call, stream, [=] {
    if (!faulty && run_grid(grid, block, thread)) return;
    const Lock lock;
    if (!faulty) lock.complain("a kernel's threads wait for each other at different barriers");
    lock.gpu(device).ruin = faulty ? cudaErrorIllegalAddress : cudaErrorLaunchFailure;
  });
  return cudaSuccess;
}

}  // namespace cuda_double
