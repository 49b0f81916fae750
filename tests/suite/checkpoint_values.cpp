// What a checkpoint does with values that differ by rank, or are not finite.
#include "saved_runs.hpp"

namespace test::checkpoint_values {

/// What the main rank writes to the log while all ranks run `action`.
std::string log_of(Group& group, FunctionRef<void()> action) {
  if (group.is_main()) return captured_log(action);
  action();
  return "";
}

TEST_CASE("each rank gets its own state back, and another rank count is refused until the program divides it") {
  const auto leg = [](const std::string& before, std::size_t from) {
    return run_between(2, before, from, from + 1, [&](Group& group, const Scratch& folder) {
      std::size_t cursor = 0;
      auto residue = to_device(group, Floats(3));
      std::string unread;
      accel::Checkpoints checkpoints(group, {.directory = folder.path(), .every = 1});
      checkpoints.add_per_rank("cursor", cursor);
      checkpoints.add_per_rank("residue", residue);
      checkpoints.add_per_rank(
          "unread", [&] { return unread; },
          [&](const std::vector<std::string>& by_rank) { unread = by_rank.at(rank_of(group)); });
      REQUIRE(checkpoints.resume() == from);
      CHECK(cursor == from * (300 + rank_of(group)));
      CHECK(group.to_host(residue) == Floats(3, static_cast<float>(cursor)));
      CHECK(unread == std::string(from * rank_of(group), 'x'));
      cursor += 300 + rank_of(group);
      group.copy(Floats(3, static_cast<float>(cursor)), residue);
      unread.append(rank_of(group), 'x');
      CHECK(log_of(group, [&] { (void)checkpoints.after(from); }).empty());
    });
  };
  in_a_folder(3, {{name_at(2), leg(leg("", 0), 1)}}, [](Group& group, const Scratch& folder) {
    std::size_t cursor = 0;
    std::map<std::string, std::vector<std::string>> loaded;
    const auto resume = [&](bool divides) {
      accel::Checkpoints checkpoints(group, {.directory = folder.path()});
      if (!divides) checkpoints.add_per_rank("cursor", cursor);
      for (const std::string name : {"cursor", "residue", "unread"}) {
        if (name == "cursor" && !divides) continue;
        checkpoints.add_per_rank(name, [] { return ""; }, [&, name](const auto& by_rank) { loaded[name] = by_rank; });
      }
      return checkpoints.resume();
    };
    check_throws<accel::UsageError>([&] { resume(false); }, {"'per_rank/cursor' is of 2 ranks, and this job has 3",
                                                             "add_per_rank(name, save, load)"});
    CHECK(resume(true) == 2);
    CHECK(loaded["unread"] == std::vector<std::string>{"", "xx"});
    REQUIRE(loaded["cursor"].at(1).size() == sizeof cursor);
    std::memcpy(&cursor, loaded["cursor"][1].data(), sizeof cursor);
    CHECK(cursor == 602);
  });
}

TEST_CASE("what is added and differs by rank is named once") {
  in_a_folder(3, {}, [](Group& group, const Scratch& folder) {
    std::size_t cursor = rank_of(group);
    auto array = to_device(group, Floats{1, group.rank() == 2 ? 5.0F : 0});
    int equal = 7;
    accel::Checkpoints checkpoints(group, {.directory = folder.path()});
    checkpoints.add("cursor", cursor);
    checkpoints.add("array", array);
    checkpoints.add("equal", equal);
    checkpoints.add_bytes("text", [&] { return std::to_string(group.rank() % 2); }, [](std::string_view) {});
    checkpoints.add_bytes("gathered", [&] { return group.is_main() ? "all" : ""; }, [](std::string_view) {});
    CHECK(checkpoints.resume() == 0);
    const std::string log = log_of(group, [&] { checkpoints.save(); });
    CHECK(log_of(group, [&] { checkpoints.save(); }).empty());
    if (!group.is_main()) return;
    check_mentions(log, {"'user/cursor' differs on ranks 1-2", "'user/array' differs on rank 2",
                         "'user/text' differs on rank 1", "add_per_rank"});
    CHECK(std::count(log.begin(), log.end(), '\n') == 3);
  });
}

TEST_CASE("a model that is not finite on any rank is named and not saved, but a mask is") {
  in_a_folder(2, {}, [](Group& group, const Scratch& folder) {
    Model model = Model::zeros(group, {1});
    auto mean = to_device(group, Floats(2));
    auto mask = to_device(group, Floats{0, -infinity});
    auto small = to_device(group, std::vector{accel::half(65504)});
    auto wide = to_device(group, std::vector{accel::bfloat16(1e38F)});
    Ddp ddp(group, model.parameters,
            {.buffers = {{"mean", {2}, mean.data()},
                         {"mask", {2}, mask.data()},
                         {"small", {1}, small.data()},
                         {"wide", {1}, wide.data()}}});
    std::vector<double> moments(ddp.shard().state_size);
    float best_loss = infinity;
    accel::Checkpoints checkpoints(ddp, {.directory = folder.path(), .every = 1, .keep = 1});
    checkpoints.add("best_loss", best_loss);
    checkpoints.add_sharded("moments", moments);
    const auto step = [&](std::size_t number) {
      model.backward(ddp.backward_pass(), {{1}});
      ddp.step([] {});
      return checkpoints.after(number);
    };
    CHECK(checkpoints.resume() == 0);
    CHECK(log_of(group, [&] { step(0); }).empty());

    if (group.rank() == 1) write(group, mean.data(), {0, not_a_number});
    check_throws<accel::NumericError>([&] { step(1); }, {"after 2 steps", "'buffer/mean' has a NaN on rank 1\n"});
    write(group, mask.data(), {not_a_number});
    write(group, model.data(), {-infinity});
    group.copy(std::vector{accel::half(not_a_number)}, small);
    group.copy(std::vector{accel::bfloat16(not_a_number)}, wide);
    moments[0] = accel::detail::bit_cast<double>(accel::detail::opaque_bits<std::uint64_t>(~std::uint64_t{0}));
    check_throws<accel::NumericError>(
        [&] { checkpoints.save_to(folder / "best"); },
        {"'buffer/mask' has a NaN on ranks 0-1", "'model/p0' has an infinity", "'buffer/small' has a NaN",
         "'buffer/wide' has a NaN", "'user/moments/p0' has a NaN"});
    CHECK(folder.listing() == name_at(1));
  });
}

TEST_CASE("an optimizer's state that overflows in one rank's shard is named") {
  in_a_folder(2, {}, [](Group& group, const Scratch& folder) {
    ToyRun run(group, {.ddp = {.sharded = true}, .sizes = {16384}});
    accel::Checkpoints checkpoints(group, {.directory = folder.path()});
    checkpoints.add("critic", run.ddp, run.optimizer);
    CHECK(checkpoints.resume() == 0);
    if (group.rank() == 1)
      write(group, static_cast<float*>(run.optimizer.state().at(1).pieces.at(0).address), {infinity});
    check_throws<accel::NumericError>([&] { checkpoints.save(); },
                                      {"'models/critic/optimizer/second_moment/p0' has an infinity on rank 1"});
  });
}

TEST_CASE("values that may be meant are named and saved, and never push out the last finite checkpoint") {
  in_a_folder(2, {}, [](Group& group, const Scratch& folder) {
    const auto train_to = [&](std::size_t last) {
      Model model = Model::zeros(group, {1});
      auto mask = to_device(group, Floats(1));
      Floats history(1);
      Ddp ddp(group, model.parameters, {.buffers = {{"mask", {1}, mask.data()}}});
      accel::Checkpoints checkpoints(ddp, {.directory = folder.path(), .every = 1, .keep = 2});
      checkpoints.add("history", history);
      for (std::size_t step = checkpoints.resume(); step < last; ++step) {
        if (step == 2) history[0] = not_a_number;
        if (step == 3) write(group, mask.data(), {infinity});
        ddp.step([] {});
        CHECK(checkpoints.after(step).saved);
      }
    };
    const std::string first = log_of(group, [&] { train_to(5); });
    const std::string second = log_of(group, [&] { train_to(7); });
    if (!group.is_main()) return;
    check_mentions(first, {"after 3 steps 'user/history' has a NaN", "after 4 steps 'buffer/mask' has an infinity"});
    check_mentions(second, {"as loaded from", name_at(5)});
    // The second run does not know which of those before its start is finite.
    CHECK(folder.listing() == name_at(2) + ' ' + name_at(4) + ' ' + name_at(6) + ' ' + name_at(7));
  });
}

TEST_CASE("a buffer that a skipped step has spoilt is named, though nothing is saved") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {1});
    auto mask = to_device(group, Floats{-infinity});
    auto mean = to_device(group, Floats(1));
    Ddp ddp(group, model.parameters, {.buffers = {{"mask", {1}, mask.data()}, {"mean", {1}, mean.data()}}});
    const std::string log = log_of(group, [&] {
      for (int step = 0; step < 6; ++step) {
        const bool spoils = group.is_main() && (step == 1 || step == 2);
        if (spoils) write(group, mean.data(), {infinity});
        model.backward(ddp.backward_pass(), {{spoils ? infinity : 1}});
        ddp.step([] {});
      }
    });
    if (!group.is_main()) return;
    check_mentions(log, {"rank 0 of 2: the buffer 'mean' is not finite. Step 1 was skipped"});
    CHECK(log.find("the buffer") == log.rfind("the buffer"));
  });
}

}  // namespace test::checkpoint_values
