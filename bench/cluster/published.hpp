/// @file
/// What others have measured with nccl-tests: the bus bandwidth of a float allreduce, with 8 GPUs to a host. None of
/// these is a measurement of accel.
#pragma once

#include "cluster.hpp"

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

namespace bench::cluster {

inline constexpr std::size_t published_bytes = std::size_t{1} << 30U;
inline constexpr std::size_t published_gpus = 8;

struct Published {
  std::string_view family;
  Metric metric;
  double figure;
  std::string_view source;
};

inline constexpr std::array<Published, 6> published{{
    {"p3dn", Metric::pair, 8.8, "a sample log, apparently from AWS's EFA guide, NCCL 2.4.8"},
    {"p4d", Metric::all_reduce, 230.8, "a user's log in NVIDIA/nccl issue 527"},
    {"p4d", Metric::pair, 57.2, "a user's log in NVIDIA/nccl issue 527"},
    {"p4de", Metric::pair, 76.8, "aws-samples/awsome-distributed-training, micro-benchmarks/nccl-tests"},
    {"p5", Metric::all_reduce, 480, "the peak of 8 H100s, by NCCL's maintainer in NVIDIA/nccl-tests issue 212"},
    {"p5", Metric::pair, 437, "aws-samples/awsome-distributed-training, micro-benchmarks/nccl-tests"},
}};

/// For "p4d", "p4d.24xlarge" or SageMaker's "ml.p4d.24xlarge".
inline std::vector<Published> published_for(std::string_view instance_type) {
  if (instance_type.starts_with("ml.")) instance_type.remove_prefix(3);
  std::vector<Published> found;
  for (const Published& one : published) {
    if (one.family == instance_type.substr(0, instance_type.find('.'))) found.push_back(one);
  }
  return found;
}

}  // namespace bench::cluster
