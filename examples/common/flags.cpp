#include "flags.hpp"

#include <accel/job/precision.hpp>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "data/files.hpp"
#include "data/text.hpp"
#include "report/format.hpp"

namespace seq2seq {

using accel::DataType;

const char* precision_name(DataType precision) {
  return precision == DataType::f32 ? "fp32" : precision == DataType::f16 ? "fp16" : "bf16";
}

/// Takes 10000.0 and 1e4 for a whole number too, as tuning jobs write them, and 010 for ten.
long double Flags::Numbers::read(const std::string& flag, const std::string& text) const {
  char* end = nullptr;
  const long double value = std::strtold(text.c_str(), &end);
  if (!text.empty() && *end == '\0' && value >= least && value <= most && (!whole || value == std::floor(value))) {
    return std::abs(value);
  }
  throw std::runtime_error(flag + formatted(whole ? ": `%s` is not a whole number from %.0Lf to %.0Lf"
                                                  : ": `%s` is not a number from %Lg to %Lg",
                                            text.c_str(), least, most));
}

Flags::Flags(const char* program, const char* purpose) : app_(std::make_unique<CLI::App>(purpose, program)) {
  // What launchers add: SageMaker's `train`, and torch.distributed.launch's rank, which accel reads elsewhere.
  app_->add_option("train")->check(CLI::IsMember({"train"}))->group("");
  app_->add_option("--local-rank")->take_last()->group("");
}

Flags::~Flags() = default;

void Flags::toggle(const char* flag, bool& value, const char* help) { app_->add_flag(flag, value, help)->take_last(); }

void Flags::text(const char* flag, std::string& value, const char* help) {
  app_->add_option(flag, value, help)->take_last();
}

void Flags::path(const char* flag, std::optional<std::string>& value, const char* type, const char* help) {
  const auto check = [](const std::string& text) { return text.empty() ? "the path is empty" : ""; };
  app_->add_option(flag, value, help)->type_name(type)->take_last()->check(check);
}

void Flags::choice(const char* flag, std::optional<std::string>& value, const std::vector<std::string>& names,
                   const char* help) {
  app_->add_option(flag, value, help)->type_name("")->take_last()->check(CLI::IsMember(names));
}

void Flags::add_number(const char* flag, Numbers numbers, const char* help, std::function<void(long double)> set) {
  const auto take = [=, set = std::move(set)](const std::string& text) { set(numbers.read(flag, text)); };
  app_->add_option_function<std::string>(flag, take, help)->type_name(numbers.whole ? "N" : "X")->take_last();
}

void Flags::reading(Reading& reading) {
  constexpr Numbers column{1, 1e4, true};
  app_->add_option("--source-columns", source_columns_, "The columns that are joined into the source")
      ->type_name("1,3")
      ->take_last();
  number("--target-column", reading.columns.target, column.least, column.most, "The target's column");
  app_->add_option("--encoding", reading.encoding, "Such as latin1 [UTF-8, or as a byte-order mark says]")
      ->type_name("NAME")
      ->take_last()
      ->check([](const std::string& name) { return name.empty() ? "the name is empty" : ""; });
  conclusions_.emplace_back([this, column, &columns = reading.columns] {
    if (!source_columns_) return;
    for (const auto item : split(*source_columns_, ", []()")) {  // [1, 3] is how a Python list arrives from SageMaker.
      columns.source.push_back(static_cast<std::size_t>(column.read("--source-columns", std::string(item))));
      if (columns.source.back() != columns.target) continue;
      throw std::runtime_error(
          formatted("--source-columns and --target-column both name column %zu.", columns.source.back()));
    }
    if (columns.source.empty()) throw std::runtime_error("--source-columns names no column. Give a list such as 1,3.");
  });
}

void Flags::precision(DataType& precision) {
  choice("--precision", precision_, {"fp32", "bf16", "fp16"}, "Of activations and their gradients [fp32]");
  conclusions_.emplace_back([this, &precision] {
    if (!precision_) precision = accel::offered_precision().value_or(DataType::f32);
    for (const DataType type : {DataType::f32, DataType::f16, DataType::bf16}) {
      if (precision_ == precision_name(type)) precision = type;
    }
  });
}

void Flags::out(Folders& folders, const char* model_folder) {
  path("--out", out_, "DIR", "Where the results go [out]");
  conclusions_.emplace_back([this, &folders, model_folder] {
    const std::string folder = out_.value_or("out");
    folders = job_ && !out_ ? Folders{job_->output_dir(), job_->model_dir(), job_->checkpoint_dir()}
                            : Folders{folder, folder + model_folder, folder + "/checkpoints"};
  });
}

/// The hyperparameters, then the command line, which therefore wins. SageMaker's toolkit repeats them there as Python
/// text: `--eval_only True`, and an empty word for None.
std::vector<std::string> Flags::arguments(const std::vector<std::string>& command) const {
  std::vector<std::string> given, arguments;
  if (job_) {
    for (const std::string& name : job_->hyperparameters()) {
      const std::string value = job_->hyperparameter<std::string>(name).value_or("");
      if (!value.empty()) given.push_back("--" + name + "=" + value);
    }
  }
  given.insert(given.end(), command.begin(), command.end());
  for (std::string& word : given) {
    if (word.starts_with("--")) std::replace(word.begin(), std::ranges::find(word, '='), '_', '-');
    const bool follows_flag = !arguments.empty() && arguments.back().starts_with("--");
    const CLI::Option* before = follows_flag ? app_->get_option_no_throw(arguments.back()) : nullptr;
    const bool truth =
        word == "True" || word == "true" || word == "1" || word == "False" || word == "false" || word == "0";
    if (before != nullptr && job_ && word.empty()) {
      arguments.pop_back();
    } else if (before != nullptr && before->get_expected_max() == 0 && truth) {
      arguments.back() += "=" + word;
    } else {
      arguments.push_back(std::move(word));
    }
  }
  return {arguments.rbegin(), arguments.rend()};  // CLI11 reads from the back.
}

std::optional<int> Flags::parse(int argc, const char* const* argv, const std::function<void()>& check) {
  try {
    job_ = accel::SageMaker::detect();
    try {
      app_->parse(arguments({argv + 1, argv + argc}));
    } catch (const CLI::Success&) {
      if (std::fputs(app_->help().c_str(), stdout) < 0 || std::fflush(stdout) != 0)
        throw_file_error("write", "the help");
      return 0;
    }
    for (const auto& conclude : conclusions_) conclude();
    check();
    return std::nullopt;
  } catch (const std::exception& error) {
    if (job_) job_->report_failure(error.what());
    std::fprintf(stderr, "%s: %s\nRun with --help for the options.\n", app_->get_name().c_str(), error.what());
    return 2;
  }
}

}  // namespace seq2seq
