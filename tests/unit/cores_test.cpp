#include <accel/detail/base/cores.hpp>
#include <accel/detail/base/environment.hpp>

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <string>
#include <thread>
#include <utility>

namespace test::cores {

using accel::detail::Environment;

/// How many of 64 cores are usable on a host that has `files`.
int usable_with(std::initializer_list<std::pair<const char*, const char*>> files) {
  std::string root = std::filesystem::temp_directory_path() / "accel-cores-XXXXXX";
  REQUIRE(::mkdtemp(root.data()) != nullptr);
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root + name).parent_path());
    std::ofstream(root + name) << text;
  }
  const int cores = accel::detail::within_quota(64, root);
  std::filesystem::remove_all(root);
  return cores;
}

std::string threads(Environment environment, int cores, int ranks) {
  accel::detail::share_cores(environment, cores, ranks);
  return environment.text("OMP_NUM_THREADS").value_or("unset");
}

TEST_CASE("ranks divide the usable cores, unless the user has chosen") {
  CHECK(threads({}, 8, 4) == "2");
  CHECK(threads({}, 8, 3) == "2");
  CHECK(threads({}, 2, 8) == "1");
  CHECK(threads({"OMP_NUM_THREADS=5"}, 8, 4) == "5");
  CHECK(threads({"OMP_NUM_THREADS="}, 8, 4) == "2");
}

TEST_CASE("a container's quota caps the usable cores") {
  CHECK(usable_with({}) == 64);
  CHECK(usable_with({{"/sys/fs/cgroup/cpu.max", "max 100000\n"}}) == 64);
  CHECK(usable_with({{"/sys/fs/cgroup/cpu.max", "800000 100000\n"}}) == 8);
  CHECK(usable_with({{"/sys/fs/cgroup/cpu.max", "50000 100000\n"}}) == 1);
  CHECK(usable_with({{"/sys/fs/cgroup/cpu.max", "9900000 100000\n"}}) == 64);
  for (const auto& [quota, cores] : {std::pair{"800000\n", 8}, {"-1\n", 64}}) {
    CHECK(usable_with({{"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota},
                       {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}) == cores);
  }
}

TEST_CASE("the tightest quota of a cgroup and its parents counts") {
  CHECK(usable_with({{"/proc/self/cgroup", "1:name=systemd:/other\n0::/slurm/job/step\n"},
                     {"/sys/fs/cgroup/slurm/job/step/cpu.max", "max 100000\n"},
                     {"/sys/fs/cgroup/slurm/job/cpu.max", "400000 100000\n"},
                     {"/sys/fs/cgroup/slurm/cpu.max", "1600000 100000\n"}}) == 4);
}

TEST_CASE("affinity caps the usable cores") {
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &one);
    CHECK(::sched_setaffinity(0, sizeof one, &one) == 0);
    CHECK(accel::detail::usable_cores() == 1);
  }).join();
}

}  // namespace test::cores
