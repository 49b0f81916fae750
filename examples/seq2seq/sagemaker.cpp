#include "sagemaker.hpp"

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "data/files.hpp"

namespace seq2seq {
namespace {

bool has_channel(const accel::SageMaker& job, const std::string& name) {
  return std::ranges::count(job.channels(), name) > 0;
}

std::optional<std::string> training_channel(const accel::SageMaker& job, bool has_test_file) {
  for (const char* usual : {"train", "training"}) {
    if (has_channel(job, usual)) return usual;
  }
  std::vector<std::string> names = job.channels();
  std::erase_if(names, [](const auto& name) { return name == "model" || name == "code" || name == "sm_drivers"; });
  if (has_test_file) std::erase(names, "test");
  if (names.size() > 1) throw std::runtime_error("the job has several channels. Call the one to train on `train`.");
  return names.empty() ? std::nullopt : std::optional(names[0]);
}

std::string folder_of(const accel::SageMaker& job, const std::string& channel) {
  if (!job.is_sharded(channel)) return job.channel(channel);
  throw std::runtime_error("the channel `" + channel +
                           "` is ShardedByS3Key, but every host needs all of it. Use FullyReplicated.");
}

bool is_absolute(const std::optional<std::string>& path) { return path && path->starts_with('/'); }

}  // namespace

void find_inputs(Options& options, const accel::SageMaker& job) {
  const auto training = [&] { return training_channel(job, options.test.has_value()); };
  if (options.test && !is_absolute(options.test)) {
    if (const auto channel = has_channel(job, "test") ? "test" : training()) {
      options.test = folder_of(job, *channel) + "/" + *options.test;
    }
  }
  const bool needs_no_data = options.eval_only && options.test && !options.data;
  if (const auto channel = is_absolute(options.data) || needs_no_data ? std::nullopt : training()) {
    const std::string folder = folder_of(job, *channel);
    options.data = options.data ? folder + "/" + *options.data : only_file_in(folder, options.test.value_or(""));
  }
  if (options.init && !is_absolute(options.init) && has_channel(job, "model")) {
    options.init = folder_of(job, "model") + "/" + *options.init;
  }
}

}  // namespace seq2seq
