#include "host.hpp"

#include "internals.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <fstream>

namespace bench {
namespace {

double megabytes_in(const char* path, const std::string& field) {
  std::ifstream file(path);
  double kibibytes = 0;
  for (std::string word; file >> word;) {
    if (word == field) file >> kibibytes;
  }
  return kibibytes * 1024e-6;
}

}  // namespace

double peak_megabytes() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) * 1024e-6;
}

double resident_megabytes(const std::string& field) { return megabytes_in("/proc/self/smaps_rollup", field); }

double available_megabytes() { return megabytes_in("/proc/meminfo", "MemAvailable:"); }

std::vector<int> allowed_cores() {
  cpu_set_t set;
  check_errno(::sched_getaffinity(0, sizeof set, &set), "listing this process's cores");
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

void bind_to_cores(const std::vector<int>& cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  check_errno(::sched_setaffinity(0, sizeof set, &set), "binding to a core");
}

std::vector<std::string> communication_variables() {
  std::vector<std::string> entries = Environment::current().entries();
  std::erase_if(entries, [](const std::string& entry) {
    return !entry.starts_with("NCCL_") && !entry.starts_with("FI_") && !entry.starts_with("OFI_NCCL_");
  });
  return entries;
}

}  // namespace bench
