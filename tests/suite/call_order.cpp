#include "training.hpp"

#include <support/scratch.hpp>

#include <cstdio>
#include <thread>

namespace test::call_order {

/// Two weights in two buckets, whose gradient is `gradient` wherever a rank makes a pass.
struct Learner {
  Group& group;
  float gradient;
  bool always_overlap = false;
  Model model = Model::zeros(group, {32, 32});
  Ddp ddp{group, model.parameters, {.buckets = {.bytes = 128, .always_overlap = always_overlap}}};
  accel::Sgd<Backend> optimizer{ddp, {.lr = 1}};

  /// Returns whether its buckets left during the pass.
  bool pass(bool last = true) {
    const std::uint64_t before = calls_made(group);
    model.backward(ddp.backward_pass({last}), {Floats(32, gradient), Floats(32, gradient)});
    return calls_made(group) == before + ballot + 2;
  }

  void step() { ddp.step(optimizer); }

  void check_after(int steps) const {
    for (const std::size_t p : {0U, 1U}) CHECK(model.weights(p) == Floats(32, -gradient * static_cast<float>(steps)));
  }
};

TEST_CASE("two models keep their own gradients, in whatever order ranks finish their passes") {
  run_ranks(2, [](Group& group) {
    Learner one{group, 1};
    Learner other{group, 100};
    for (int step = 0; step < 3; ++step) {
      (group.is_main() ? one : other).pass();
      (group.is_main() ? other : one).pass();
      one.step();
      other.step();
    }
    one.check_after(3);
    other.check_after(3);
  });
}

TEST_CASE("a rank with no batch can take part in a collective between the passes and the step") {
  on_every_rank_count([](Group& group) {
    Learner learner{group, 4};
    for (int step = 0; step < 6; ++step) {
      if (step % 3 != 2 || group.is_main()) learner.pass();
      Floats like_a_bucket(32, 1000);
      group.all_reduce(like_a_bucket);
      CHECK(like_a_bucket == Floats(32, 1000 * static_cast<float>(group.size())));
      learner.step();
    }
    learner.check_after(6);
  });
}

TEST_CASE("a rank that has passes left can take part in a collective that another makes after its last") {
  run_ranks(2, [](Group& group) {
    Learner learner{group, 4};
    learner.pass(group.is_main());
    group.barrier();
    if (!group.is_main()) {
      CHECK(read(group, learner.ddp.grad(1), 32) ==
            Floats(32, 4));  // Until it is marked, a gradient is the rank's own.
      learner.pass();
    }
    learner.step();
    learner.check_after(1);
  });
}

TEST_CASE("buckets overlap the backward pass beside a loop's own collectives, and again after a long evaluation") {
  run_ranks(2, [](Group& group) {
    Learner learner{group, 1};
    for (int step = 0; group.any(step < 14); ++step) {
      const bool overlapped = learner.pass();
      CHECK(overlapped == (step != 7));
      (void)group.all_reduce(1.0);
      learner.step();
      for (int batch = 0; step == 6 && batch < 100; ++batch) group.barrier();
    }
    learner.check_after(14);
  });
}

TEST_CASE("two models that take turns both overlap their backward passes") {
  run_ranks(2, [](Group& group) {
    Learner critic{group, 1};
    Learner generator{group, 2};
    for (int step = 0; step < 8; ++step) {
      for (Learner* learner : {&critic, &generator}) {
        const bool overlapped = learner->pass();
        if (step > 1) CHECK(overlapped);
        learner->step();
      }
    }
  });
}

TEST_CASE("a rank with no batch can use a sub-group between the passes and the step, even for the first time") {
  run_ranks(3, [](Group& group) {
    Group pair = group.split(group.rank() / 2);
    Learner learner{group, 4};
    for (int step = 0; step < 4; ++step) {
      if (step < 3 || group.is_main()) learner.pass();
      if (step == 3) CHECK(pair.all_reduce(1) == pair.size());
      learner.step();
    }
    learner.check_after(4);
  });
}

TEST_CASE("buckets overlap beside another group only where the program promises to keep their calls apart") {
  run_ranks(2, [](Group& group) {
    for (const bool always : {false, true}) {
      Group other = group.split(0);
      Learner learner{group, 1, always};
      CHECK(learner.pass() == always);
      const std::vector<std::size_t> counts{1, 1};
      Floats got(2);
      group.all_to_all(Floats{1, 2}, counts, got, counts);  // Its messages are parts of the group's own collective.
      learner.step();
      other.barrier();
      learner.check_after(1);
    }
    Learner alone{group, 1};
    CHECK(alone.pass());
    alone.step();
  });
}

TEST_CASE("a broken promise of always_overlap is refused in the first step, on one rank too") {
  const auto body = [](Group& group) {
    Group other = group.split(0);
    Learner learner{group, 1, true};
    learner.pass();
    other.barrier();
    learner.step();
  };
  for (const int ranks : {1, 2}) {
    CHECK_THROWS_WITH_AS(run_ranks(ranks, body), doctest::Contains("turn always_overlap off"), accel::UsageError);
  }
}

TEST_CASE("a model that has made only a trial pass can be dropped") {
  run_ranks(2, [](Group& group) {
    CHECK(Learner{group, 1}.pass());
    Learner learner{group, 2};
    learner.pass();
    learner.step();
    learner.check_after(1);
  });
}

TEST_CASE("ranks may destroy a model at different times") {
  run_ranks(2, [](Group& group) {
    std::unique_ptr<Learner> learner(new Learner{group, 1});
    learner->pass();
    learner->step();
    if (!group.is_main()) learner.reset();
    CHECK(group.all_reduce(1) == 2);
  });
}

TEST_CASE("a collective that only one rank makes in a step is reported as the program wrote it") {
  const auto body = [](Group& group) {
    Learner learner{group, 1};
    learner.pass();
    if (group.is_main()) group.barrier();
    learner.step();
    group.synchronize();
  };
  check_throws<accel::MismatchError>([&] { run_ranks(2, body); },
                                     {"barrier #", "call_order.cpp:", "the end of a step"});
}

TEST_CASE("a call is refused while another thread of the rank is in one") {
  const Scratch folder;  // Ranks may be processes, so a file tells the other when to come.
  run_ranks(2, [&](Group& group) {
    if (!group.is_main()) {
      while (std::remove((folder / "refused").c_str()) != 0) std::this_thread::yield();
      return group.barrier();
    }
    const std::uint64_t before = calls_made(group);
    std::thread other([&] {
      while (calls_made(group) == before) std::this_thread::yield();
      check_throws<accel::UsageError>([&] { (void)group.all_reduce(1); }, {"all_reduce at", "another thread"});
      folder.write("refused", "");
    });
    group.barrier();
    other.join();
  });
}

TEST_CASE("threads may take turns with a group, and two are never in a call together") {
  run_ranks(2, [](Group& group) {
    for (int turn = 0; turn < 2; ++turn) {
      std::thread([&] { CHECK(group.all_reduce(1) == 2); }).join();
      CHECK(group.all_reduce(2) == 4);
    }
  });
  using accel::detail::CallGuard;
  for (int round = 0; round < 20; ++round) {
    CallGuard::Threads threads;
    std::atomic<int> inside = 0;
    std::atomic<int> finished = 0;
    const auto compete = [&] {
      for (int tries = 0; finished < 2; finished += ++tries == 100 ? 1 : 0) {
        try {
          const CallGuard alone(threads, "", {});
          if (++inside > 1) FAIL_CHECK("both were let in");
          --inside;
        } catch (const accel::UsageError&) {
          std::this_thread::yield();
        }
      }
    };
    std::thread other(compete);
    compete();
    other.join();
  }
}

}  // namespace test::call_order
