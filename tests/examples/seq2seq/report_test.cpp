#include <doctest/doctest.h>

#include <sys/resource.h>

#include <csignal>
#include <limits>
#include <vector>

#include "data/text.hpp"
#include "error_of.hpp"
#include "program.hpp"
#include "report/loss_picture.hpp"
#include "report/progress.hpp"
#include "report/report.hpp"

namespace seq2seq::test {
namespace {

TEST_CASE("a log gets a few plain lines") {
  Progress progress(0);
  CHECK(progress.update({1, 100, 3.5, 256, 1}) == "step 1/100  loss 3.500  256 samples/s  1:39 left\n");
  CHECK(progress.update({2, 100, 3.4, 256, 2}).empty());
  CHECK(progress.line("note") == "note\n");
  CHECK(has(progress.update({100, 100, 1, 256, 3}), "step 100/100"));
}

TEST_CASE("a terminal gets a bar that never wraps, and gives way to other lines") {
  for (const int columns : {20, 60, 80, 200}) {
    Progress progress(columns);
    const std::string bar = progress.update({50, 100, 3.5, 256, 1});
    REQUIRE(bar.starts_with("\r\x1B[K"));
    CHECK(std::ssize(characters(bar)) - 4 < columns);
    CHECK((columns < 80 || has(bar, "█░")));
    CHECK(progress.line("note") == "\r\x1B[Knote\n");
    CHECK(progress.update({100, 100, 1, 256, 2}).ends_with("\n"));
  }
}

/// While it lives, no file of this process can grow.
class FullDisk {
 public:
  FullDisk() : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    ::getrlimit(RLIMIT_FSIZE, &limit_);
    const rlimit none{0, limit_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &none);
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;
  ~FullDisk() {
    ::setrlimit(RLIMIT_FSIZE, &limit_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit limit_{};
};

TEST_CASE("a log that cannot be written costs no step, and fails the run at its end") {
  const Folder folder;
  Report report({folder.path(), folder.path(), folder.path()}, "", {}, false);
  report.start_training(0, 2, "fp32", "1 sample");
  const auto on_full_disk = [](auto action) {
    const FullDisk full;
    return error_of(action);
  };
  CHECK(on_full_disk([&] { report.step({}); }).empty());
  report.step({});
  CHECK(has(on_full_disk([&] { report.finish({}, {}, {}, ""); }), "metrics.json: File too large"));
  CHECK(has(error_of([&] { report.finish({}, {}, {}, ""); }), "log.jsonl: File too large"));
  CHECK(folder.json("metrics.json").at("steps") == 2);
}

TEST_CASE("the loss picture is logarithmic, skips what it cannot draw, and stays small") {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN(), infinity = std::numeric_limits<float>::infinity();
  // The axis runs from 0.5 at y = 390 to 5 at y = 50, so halving the loss moves down by 340 log10(2).
  CHECK(has(loss_picture(std::vector{4.0F, nan, 2.0F, infinity, 1.0F, 0.0F, nan}),
            R"(points="170.0,82.9 370.0,185.3 570.0,287.6 ")"));
  CHECK(has(loss_picture({}), "no step has a finite loss"));
  CHECK(loss_picture(std::vector(100000, 1.0F)).size() < 40000);
}

}  // namespace
}  // namespace seq2seq::test
