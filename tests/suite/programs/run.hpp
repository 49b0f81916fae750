/// @file
/// One start of a Program on one rank: its phases, its steps, and the program's own calls among them.
#pragma once

#include "learner.hpp"
#include "reference.hpp"

#include <deque>
#include <map>
#include <string>
#include <vector>

namespace test::programs {

class Run {
 public:
  std::deque<Model> models;
  std::size_t steps_made = 0;

  /// `folder` has the checkpoints of the program's earlier starts, if this is not the first.
  Run(Group& group, const Program& program, const std::deque<ReferenceModel>& expected, std::string folder,
      bool is_first = true)
      : group_(group),
        program_(program),
        expected_(expected),
        folder_(std::move(folder)),
        sampler_(
            (!is_first && program.new_data ? *program.new_data : program.data).sampler(group.rank(), group.size())),
        payload_(group.device(), 32) {
    for (std::size_t m = 0; m < program.models.size(); ++m) {
      Tensors weights;
      for (std::size_t p = 0; p < program.models[m].tensors.size(); ++p) weights.push_back(program.first_weights(m, p));
      models.emplace_back(group, weights);
    }
    if (program.outside == OutsideCall::sub_group) pair_.reset(new Group(group.split(group.rank() / 2)));
    if (program.outside == OutsideCall::messages) call_outside();  // As the manual asks.
  }

  /// To the end, unless it is interrupted.
  void train(const Interruption* interruption) {
    for (std::size_t phase = 0; phase < program_.phase_ends.size() && train_phase(phase, interruption);) ++phase;
  }

 private:
  using Checkpoints = accel::Checkpoints<Backend>;

  bool train_phase(std::size_t phase, const Interruption* interruption) {
    std::deque<Learner> learners;
    for (std::size_t m = 0; m < models.size(); ++m) learners.emplace_back(group_, program_, m, phase, models[m]);
    const bool finished = make_steps(phase, learners, interruption);
    for (Learner& learner : learners) learner.check_statuses();
    for (Learner& learner : learners) learner.take_back_weights();
    return finished;
  }

  bool make_steps(std::size_t phase, std::deque<Learner>& learners, const Interruption* interruption) {
    const std::unique_ptr<Checkpoints> checkpoints = make_checkpoints(learners, phase);
    const std::size_t first = phase == 0 ? 0 : program_.phase_ends[phase - 1];
    std::size_t step = first;
    if (checkpoints) step += program_.new_data ? checkpoints->resume_with_new(sampler_) : checkpoints->resume();
    for (; step < program_.phase_ends[phase]; ++step) {
      const auto is_due = [&](Interruption::Kind kind) {
        return interruption != nullptr && interruption->step == step && interruption->kind == kind;
      };
      Ddp* const main = learners[0].ddp();
      if (is_due(Interruption::Kind::stop) && main != nullptr && group_.rank() == group_.size() - 1)
        main->request_stop();
      for (Learner& learner : learners) learner.begin_spell(step, step == first);
      std::multimap<double, Action> actions = schedule(step, learners);
      if (is_due(Interruption::Kind::crash) && program_.loses_ranks()) add_loss(actions, step);
      for (const auto& [time, action] : actions) action();
      ++steps_made;
      const auto stops = [&] {
        return (program_.new_data ? checkpoints->after(sampler_.step(step)) : checkpoints->after(step - first))
            .stopping;
      };
      if (is_due(Interruption::Kind::crash) || (checkpoints && stops())) return false;
      if (is_due(Interruption::Kind::save)) return checkpoints->save(), false;
    }
    if (checkpoints) checkpoints->save();
    return true;
  }

  std::unique_ptr<Checkpoints> make_checkpoints(std::deque<Learner>& learners, std::size_t phase) {
    if (program_.interruptions.empty()) return nullptr;
    const accel::CheckpointOptions options{.directory = folder_ + "/phase" + std::to_string(phase),
                                           .every = program_.save_every,
                                           .frozen_weights = program_.saves_frozen_weights,
                                           .background = Dice{program_.seed, 17}.one_in(3),
                                           .by_rank = Dice{program_.seed, 18}.one_in(3)};
    const bool from_model = learners[0].optimizer() != nullptr && program_.seed % 2 == 0;
    auto checkpoints = from_model ? std::make_unique<Checkpoints>(*learners[0].ddp(), *learners[0].optimizer(), options)
                                  : std::make_unique<Checkpoints>(group_, options);
    for (std::size_t m = 0; m < learners.size(); ++m) learners[m].add_to(*checkpoints, from_model && m == 0);
    return checkpoints;
  }

  [[nodiscard]] std::vector<Batch> batches(std::size_t step) const {
    std::vector<Batch> mine;
    if (!program_.own_loader) {
      for (const auto& batch : sampler_.step(step)) mine.push_back({batch.indices(), batch.is_last()});
      return mine;
    }
    Dice dice{program_.seed, 10, step};
    for (const std::size_t sample : program_.samples(step)) {
      if (dice.below(size_of(group_)) != rank_of(group_)) continue;
      if (mine.empty() || mine.back().samples.size() == program_.data.options.micro_batch) mine.push_back({{}, false});
      mine.back().samples.push_back(sample);
    }
    if (!mine.empty()) mine.back().last = !Dice{program_.seed, 11, step, rank_of(group_)}.one_in(5);
    return mine;
  }

  /// All that this rank does in a step, by time. What happens at whole times happens on all ranks.
  std::multimap<double, Action> schedule(std::size_t step, std::deque<Learner>& learners) {
    constexpr std::size_t times = 6;
    const std::size_t habit = program_.regular ? 0 : step;
    Dice shared{program_.seed, 12, habit};
    std::multimap<double, Action> actions;
    const auto add_call = [&](Dice& dice) {
      actions.emplace(dice.below(times + 2), [this, kind = dice.below(10), &learners] { call(kind, learners[0]); });
    };
    for (std::size_t calls = shared.one_in(20) ? 24 : shared.below(4); calls > 0; --calls) add_call(shared);
    if (Dice once{program_.seed, 13, step}; once.one_in(5)) add_call(once);

    for (std::size_t m = 0; m < learners.size(); ++m) {
      const std::size_t end = shared.between(1, times);
      const std::size_t applied = shared.one_in(2) ? end : shared.between(end, times);
      const std::size_t gap = shared.below(end);
      if (step % program_.models[m].period != 0) continue;

      Dice own{program_.seed, 14, habit, m, rank_of(group_)};
      const std::vector<Action> passes = learners[m].passes(step, batches(step), own);
      std::vector<double> when(passes.size(), own.fraction());
      const auto start = static_cast<double>(program_.timing == Timing::alike ? gap : own.below(end));
      for (double& time : when) {
        time =
            program_.timing == Timing::anywhere ? static_cast<double>(own.below(end)) + own.fraction() : start + time;
      }
      std::sort(when.begin(), when.end());
      for (std::size_t i = 0; i < passes.size(); ++i) actions.emplace(when[i], passes[i]);

      Learner& learner = learners[m];
      if (Dice{program_.seed, 15, step}.one_in(2)) actions.emplace(end, [this] { call_outside(); });
      if (applied != end) actions.emplace(end, [&learner] { learner.finish(); });
      actions.emplace(applied, [=, this, &learner] {
        const bool updated = learner.apply(step, applied == end);
        // Not INFO: doctest corrupts its heap if several threads unwind through one.
        CHECK_MESSAGE(updated == expected_[m].updated[step], "model ", m, ", step ", step);
      });
    }
    return actions;
  }

  /// One rank is lost at any point of the step. The next start resumes from whatever has been saved.
  void add_loss(std::multimap<double, Action>& actions, std::size_t step) {
    Dice dice{program_.seed, 16, step};
    if (dice.below(size_of(group_)) != rank_of(group_)) return;
    actions.emplace(8 * dice.fraction() * dice.fraction(), [this] {
      group_.executor().job().fail("it is gone", accel::detail::Failure::Kind::lost);
      group_.executor().job().check();
    });
  }

  void call(std::size_t kind, Learner& learner) {
    Ddp* const ddp = learner.ddp();
    const int ranks = group_.size();
    const std::vector<int> mine(size_of(group_), group_.rank());
    std::vector<int> got = mine;
    switch (kind) {
      case 0: CHECK(group_.all_reduce(1.0F) == static_cast<float>(ranks)); break;
      case 1: CHECK(group_.any(group_.is_main())); break;
      case 2: CHECK(accel::Metric{2, 1}.over(group_).count == ranks); break;
      case 3: CHECK(group_.gather(mine).back()[0] == ranks - 1); break;
      case 4:
        group_.broadcast(got, ranks - 1);
        CHECK(got[0] == ranks - 1);
        break;
      case 5:
        group_.all_to_all(mine, got);
        CHECK(got.back() == ranks - 1);
        break;
      case 6:  // On a stream, and as large as many a bucket.
        group_.copy(Floats(payload_.size(), 1000), payload_);
        group_.all_reduce(payload_, accel::ReduceOp::sum, group_.stream());
        CHECK(group_.to_host(payload_) == Floats(payload_.size(), 1000.0F * static_cast<float>(ranks)));
        break;
      case 7: ddp != nullptr ? ddp->check_replicas() : group_.barrier(); break;
      case 8: ddp != nullptr&& learner.is_between_scopes() ? ddp->sync_weights() : group_.barrier(); break;
      default: group_.main_first([] {});
    }
  }

  void call_outside() {
    const auto is_swept = [](const ModelSpec& model) { return model.options.sharding >= accel::Sharding::gradients; };
    if (program_.outside != OutsideCall::none && std::ranges::any_of(program_.models, is_swept)) group_.barrier();
    if (pair_) CHECK(pair_->all_reduce(1) == pair_->size());
    if (program_.outside != OutsideCall::messages) return;
    const std::array mine{group_.rank()};
    std::array got{-1};
    const int previous = (group_.rank() + group_.size() - 1) % group_.size();
    group_.send_receive(
        {accel::Transfer::send(mine, (group_.rank() + 1) % group_.size()), accel::Transfer::receive(got, previous)});
    CHECK(got[0] == previous);
  }

  Group& group_;
  const Program& program_;
  const std::deque<ReferenceModel>& expected_;
  std::string folder_;
  accel::DistributedSampler sampler_;
  DeviceBuffer<float> payload_;
  std::unique_ptr<Group> pair_;
};

}  // namespace test::programs
