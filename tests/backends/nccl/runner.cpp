// Takes doctest's filters. ACCEL_TEST_JOBS is how many cases run at once; 0 runs them in this process, for a debugger.
#include "runner.hpp"

#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <accel/detail/device/cuda/inventory.hpp>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <map>
#include <sstream>

namespace test {
namespace {

constexpr int skipped = 77;

struct Progress : doctest::IReporter {
  struct State {
    std::vector<std::string> cases;
    std::string current;
    std::atomic<bool> failed = false;
    bool skipped_part = false;
  };
  static State& state() {
    static State one;
    return one;
  }

  explicit Progress(const doctest::ContextOptions& /*options*/) {}

  void report_query(const doctest::QueryData& query) override {
    for (unsigned i = 0; i < query.num_data; ++i) state().cases.emplace_back(query.data[i]->m_name);
  }
  void log_assert(const doctest::AssertData& data) override {
    if (data.m_failed) state().failed = true;
  }
  void log_message(const doctest::MessageData& data) override {
    if ((data.m_severity & doctest::assertType::is_warn) == 0) state().failed = true;
  }
  void test_case_start(const doctest::TestCaseData& data) override { state().current = data.m_name; }
  void test_run_start() override {}
  void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
  void test_case_reenter(const doctest::TestCaseData& /*data*/) override {}
  void test_case_end(const doctest::CurrentTestCaseStats& /*stats*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*signature*/) override {}
  void subcase_end() override {}
  void test_case_skipped(const doctest::TestCaseData& /*data*/) override {}
};
DOCTEST_REGISTER_LISTENER("progress", 1, Progress);

std::vector<std::string> list_cases(int argc, char** argv) {
  std::ostringstream unwanted;
  std::vector<const char*> arguments(argv, argv + argc);
  arguments.push_back("--list-test-cases");
  doctest::Context context(argc + 1, arguments.data());
  context.setCout(&unwanted);
  (void)context.run();
  return Progress::state().cases;
}

pid_t start_case(int argc, char** argv, std::size_t index) {
  (void)std::fflush(nullptr);
  const pid_t child = accel::detail::check_errno(::fork(), "starting a case");
  if (child != 0) return child;
  (void)std::signal(SIGTERM, SIG_DFL);
  doctest::Context context(argc, argv);
  context.setOption("first", static_cast<int>(index + 1));
  context.setOption("last", static_cast<int>(index + 1));
  context.setOption("minimal", true);
  const int status = context.run();
  std::exit(status == 0 && Progress::state().skipped_part ? skipped : status);
}

int run_cases(int argc, char** argv) {
  const char* wanted = std::getenv("ACCEL_TEST_JOBS");
  const std::size_t jobs = wanted != nullptr ? std::stoul(wanted) : 3;
  if (jobs == 0) return doctest::Context(argc, argv).run() != 0 || Progress::state().current.empty() ? 1 : 0;
  if (visible_gpus() == 0) return std::puts("Skipped: there is no GPU."), skipped;
  const std::vector<std::string> cases = list_cases(argc, argv);

  std::map<pid_t, std::size_t> running;
  std::size_t passes = 0;
  std::size_t skips = 0;
  std::size_t failures = 0;
  struct sigaction interrupt{};  // A run that is out of time still says how far it came.
  interrupt.sa_handler = [](int) {};
  ::sigaction(SIGTERM, &interrupt, nullptr);
  for (std::size_t next = 0; next < cases.size() || !running.empty();) {
    for (; next < cases.size() && running.size() < jobs; ++next) running[start_case(argc, argv, next)] = next;
    int status = 0;
    const pid_t ended = ::wait(&status);
    if (ended < 0) break;
    const std::size_t index = running.extract(ended).mapped();
    if (status == 0) {
      ++passes;
    } else if (WIFEXITED(status) && WEXITSTATUS(status) == skipped) {
      ++skips;
    } else {
      ++failures;
      std::printf("FAILED (wait status %d): %s\n", status, cases[index].c_str());
    }
  }
  for (const auto& [child, index] : running) {
    ::kill(child, SIGKILL);
    std::printf("STOPPED: %s\n", cases[index].c_str());
  }
  const std::size_t left = cases.size() - passes - skips - failures;
  std::printf("%zu cases: %zu passed, %zu skipped in part or whole, %zu failed%s\n", cases.size(), passes, skips,
              failures, left == 0 ? "" : accel::detail::cat(", ", left, " unfinished").c_str());
  if (failures != 0 || left != 0 || cases.empty()) return 1;
  return passes == 0 ? skipped : 0;
}

}  // namespace

int visible_gpus() {
  static const int gpus = accel::detail::gpu_inventory(accel::detail::count_gpus_in_child()).gpus;
  return gpus;
}

bool has_failed() { return Progress::state().failed; }

void skip_part(const std::string& why) {
  std::printf("SKIPPED %s: %s\n", why.c_str(), Progress::state().current.c_str());
  Progress::state().skipped_part = true;
}

void skip_rest(const std::string& why) {
  skip_part(why);
  (void)std::fflush(nullptr);
  ::_exit(has_failed() ? 1 : skipped);
}

}  // namespace test

int main(int argc, char** argv) {
  try {
    return test::run_cases(argc, argv);
  } catch (const std::exception& error) {
    return std::puts(error.what()), 1;
  }
}
