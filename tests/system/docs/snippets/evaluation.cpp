// The code of docs/evaluation.md.
#include <accel/ddp.hpp>

#include <cstddef>
#include <string>
#include <vector>

namespace evaluation {

using Group = accel::ProcessGroup<accel::Shm>;

struct Model {
  [[nodiscard]] bool is_right(std::size_t sample) const;
  [[nodiscard]] std::vector<std::string> generate(const std::vector<std::size_t>& samples) const;
};

void write_to_file(const std::vector<std::string>& texts);

double score(Group& group, const Model& model, std::size_t test_size) {
  accel::Metric right;
  for (const std::size_t i : accel::eval_shard(group, test_size).indices()) right.add(model.is_right(i) ? 1 : 0);
  const double accuracy = right.over(group).mean();
  return accuracy;
}

void gather(Group& group, const Model& model, std::size_t test_size) {
  const auto shard = accel::eval_shard(group, test_size);
  const std::vector<std::string> mine = model.generate(shard.indices());  // One text for each index.
  const auto all = accel::gather_for_eval(group, shard, mine);
  if (group.is_main()) write_to_file(all);  // all[i] belongs to sample i.
}

void gather_in_parts(Group& group, const Model& model, std::size_t test_size) {
  const auto shard = accel::eval_shard(group, test_size, 32);
  for (const auto& part : shard.batches()) {
    const auto texts = accel::gather_for_eval(group, part, model.generate(part.indices()));
    if (group.is_main()) write_to_file(texts);  // texts[i] belongs to sample part.first() + i.
  }
}

}  // namespace evaluation
