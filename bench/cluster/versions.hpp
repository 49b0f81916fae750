/// @file
/// What a host runs, from its own files.
#pragma once

#include "../common/host.hpp"
#include "../common/internals.hpp"

#include <sys/utsname.h>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace bench::cluster {

/// The rest of the file's first line that begins with `start`, or nothing.
inline std::string line_of(const std::string& path, std::string_view start = "") {
  const std::string text = read_file(path).value_or("");
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with(start)) return std::string(trim(line.substr(start.size())));
  }
  return {};
}

inline std::map<std::string, std::string> host_versions() {
  utsname system{};
  (void)::uname(&system);
  std::error_code absent;
  std::map<std::string, std::string> versions{
      {"machine", line_of("/sys/class/dmi/id/product_name")},  // On EC2, the instance type.
      {"CPU", line_of("/proc/cpuinfo", "model name\t:")},
      {"kernel", system.release},
      {"system", line_of("/etc/os-release", "PRETTY_NAME=")},
      {"NVIDIA driver", line_of("/sys/module/nvidia/version")},
      {"EFA driver", line_of("/sys/module/efa/version")},
      {"EFA installer", line_of("/opt/amazon/efa_installed_packages", "# EFA installer version:")},
      {"libfabric", std::filesystem::read_symlink("/opt/amazon/efa/lib/libfabric.so.1", absent)},
  };
  for (const std::string& entry : communication_variables())
    versions[entry.substr(0, entry.find('='))] = entry.substr(entry.find('=') + 1);
  std::erase_if(versions, [](const auto& entry) { return entry.second.empty(); });
  return versions;
}

}  // namespace bench::cluster
