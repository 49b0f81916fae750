#include "saved_runs.hpp"

#include <array>

namespace test::new_sampler {

using accel::DistributedSampler;

struct Data {
  accel::SamplerOptions options;
  std::size_t tokens = 0;  ///< In a step.

  [[nodiscard]] DistributedSampler sampler(int rank, int ranks) const {
    if (tokens == 0) return {rank, ranks, options};
    accel::TokenBudget budget{.lengths = {}, .step = tokens};
    for (std::size_t sample = 0; sample < options.size; ++sample) budget.lengths.push_back(1 + sample % 4);
    return {rank, ranks, options, budget};
  }
};

/// A run that is started again and again. Its one weight counts its updates.
class Story {
 public:
  std::vector<Indices> steps;  ///< Each one's samples, ascending.

  [[nodiscard]] const std::string& file() const { return file_; }

  void go_on(int ranks, const Data& data, std::size_t to) {
    const std::size_t from = steps.size();
    steps.resize(to);
    file_ = run_between(ranks, file_, from, to, [&](Group& group, const Scratch& folder) {
      Model model = Model::zeros(group, {1});
      Ddp ddp(group, model.parameters);
      accel::Sgd optimizer(ddp, {.lr = 1});
      accel::Checkpoints checkpoints(ddp, optimizer, {.directory = folder.path(), .every = to});
      DistributedSampler sampler = data.sampler(group.rank(), group.size());
      for (const auto& step : sampler.steps(checkpoints.resume_with_new(sampler), to)) {
        std::vector<int> seen(data.options.size);
        for (const auto& batch : step) {
          model.backward(ddp.backward_pass(batch), {{-1}});
          for (const std::size_t sample : batch.indices()) ++seen[sample];
        }
        ddp.step(optimizer);
        note(group, step.index(), seen);
        if (checkpoints.after(step).stopping) return;
      }
      check_throws<accel::UsageError>([&] { (void)checkpoints.after(to - 1); },
                                      {"resume_with_new()", "Pass it the step"});
      CHECK(model.weights() == Floats{static_cast<float>(to)});
    });
  }

  /// The steps from `first` on must hold the samples of `options`, from the start, with none repeated or dropped.
  void check_order(std::size_t first, accel::SamplerOptions options) const {
    options.global_batch = 1;
    const DistributedSampler one_by_one(0, 1, options);
    for (std::size_t step = first, at = 0; step < steps.size(); ++step) {
      Indices wanted;
      while (wanted.size() < steps[step].size()) wanted.push_back(one_by_one.step(at++)[0].indices()[0]);
      std::ranges::sort(wanted);
      CHECK_MESSAGE(steps[step] == wanted, "step ", step);
    }
  }

  void check_plain_resume_is_refused(const Data& data) const {
    in_a_folder(2, {{name_at(steps.size()), file_}}, [&](Group& group, const Scratch& folder) {
      Model model = Model::zeros(group, {1});
      Ddp ddp(group, model.parameters);
      accel::Checkpoints checkpoints(ddp, {.directory = folder.path()});
      check_throws<accel::UsageError>([&] { (void)checkpoints.resume(data.sampler(group.rank(), 2)); },
                                      {"other sampler settings", "resume_with_new(sampler)"});
    });
  }

 private:
  void note(Group& group, std::size_t step, std::vector<int>& seen) {
    group.all_reduce(seen);
    if (!group.is_main()) return;
    steps[step].clear();
    for (std::size_t s = 0; s < seen.size(); ++s)
      steps[step].insert(steps[step].end(), static_cast<std::size_t>(seen[s]), s);
  }

  std::string file_;
};

const Data by_four{{.size = 14, .global_batch = 4, .seed = 3}};
const Data by_five{{.size = 14, .global_batch = 5, .seed = 3}};
const Data by_tokens{{.size = 14, .seed = 3}, 9};

TEST_CASE("another batch size or token budget goes on at the very next sample") {
  Story story;
  story.go_on(2, by_four, 1);
  story.check_plain_resume_is_refused(by_five);
  story.go_on(3, by_five, 2);
  story.check_plain_resume_is_refused(by_five);
  story.go_on(1, by_five, 4);
  story.go_on(2, by_tokens, 5);
  story.go_on(2, by_four, 9);
  story.check_order(0, by_four.options);
  CHECK((story.steps[1].size() == 5 && story.steps[3].size() == 5 && story.steps[5].size() == 4));
}

TEST_CASE("a later resume with the same new sampler makes the steps of an unbroken run") {
  for (const Data& first : {by_four, Data{by_tokens.options, 5}}) {
    std::array<Story, 2> stories;
    for (Story& story : stories) story.go_on(2, first, 1);
    for (const std::size_t to : {2U, 3U, 5U}) stories[0].go_on(1, by_tokens, to);
    for (Story& story : stories) story.go_on(2, by_tokens, 8);
    CHECK(stories[0].steps == stories[1].steps);
    check_mentions(stories[0].file(), {"origin = step 1 at"});
    stories[0].check_order(0, by_four.options);
  }
}

TEST_CASE("other data begins at its start, and so does an epoch whose short step was dropped") {
  for (const Data& other : {Data{{.size = 9, .global_batch = 4, .seed = 3}}, Data{{.size = 14, .global_batch = 4}},
                            Data{{.size = 14, .global_batch = 4, .seed = 3, .shuffle = false}}}) {
    Story story;
    story.go_on(2, by_four, 5);
    story.go_on(2, other, 6);
    story.go_on(1, other, 9);
    story.check_order(5, other.options);
  }
  Story story;
  story.go_on(1, {{.size = 5, .global_batch = 2, .shuffle = false, .drop_last = true}}, 2);
  story.go_on(1, {{.size = 5, .global_batch = 3, .shuffle = false}}, 3);
  CHECK(story.steps[2] == Indices{0, 1, 2});
}

}  // namespace test::new_sampler
