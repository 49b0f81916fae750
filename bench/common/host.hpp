/// @file
/// What Linux says of this process and its host: memory, cores and settings.
#pragma once

#include <string>
#include <vector>

namespace bench {

/// Of this process.
double peak_megabytes();

/// Of this process now. "Rss:" counts all of its pages, and "Pss:" divides each among the processes that share it.
double resident_megabytes(const std::string& field);

/// What the host could still give without swapping.
double available_megabytes();

/// Of the calling thread.
std::vector<int> allowed_cores();
void bind_to_cores(const std::vector<int>& cores);

/// "NAME=value" for the variables of NCCL, libfabric and its plugin. The rest of the environment may hold secrets.
std::vector<std::string> communication_variables();

}  // namespace bench
