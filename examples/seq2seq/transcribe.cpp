#include "transcribe.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <stdexcept>
#include <string>

#include "cpu/operations.hpp"
#include "data/files.hpp"
#include "data/lines.hpp"
#include "model/group_storage.hpp"
#include "saved_model.hpp"
#include "task.hpp"

namespace seq2seq {
namespace {

/// `source` is as the data files' would be. Throws invalid_argument if the model cannot read it.
std::string target_of(const std::string& source, const Alphabets& alphabets, Model& model, int positions) {
  const Tokens tokens = alphabets.source.encode(source);
  if (const auto unknown = std::ranges::find(tokens, unknown_token); unknown != tokens.end()) {
    throw std::invalid_argument("the model has no symbol " +
                                excerpt(characters(source)[static_cast<std::size_t>(unknown - tokens.begin())]));
  }
  if (std::ssize(tokens) > positions) {
    throw std::invalid_argument("the model reads at most " + std::to_string(positions) + " symbols");
  }
  Sequences sources;
  sources.push_back(tokens);
  return alphabets.target.decode(model.generate(sources, std::array<std::size_t, 1>{}).at(0));
}

/// Says whether every line could be answered.
bool answer_lines(const Alphabets& alphabets, Model& model, int positions) {
  if (::isatty(STDIN_FILENO) != 0) std::cerr << "Type a word and Enter. Ctrl-D ends.\n";
  bool all = true;
  for (std::string typed; std::getline(std::cin, typed);) {
    for (const Line& line : lines_of(typed, "utf-8")) {
      const std::string source = join(split(line.text), " ");
      if (source.empty()) continue;
      try {
        if (line.damaged) throw std::invalid_argument("it has a control character, or a byte that is not UTF-8");
        const bool ignores_case = alphabets.target.unit() == Unit::phoneme;
        const std::string target = target_of(ignores_case ? lower_case(source) : source, alphabets, model, positions);
        if (!(std::cout << source << '\t' << target << '\n' << std::flush)) throw_file_error("write", "the output");
      } catch (const std::invalid_argument& fault) {
        std::cerr << "seq2seq: cannot transcribe " << (line.damaged ? "a line" : excerpt(source)) << ": "
                  << fault.what() << ".\n";
        all = false;
      }
    }
  }
  return all;
}

bool load_and_answer(accel::ProcessGroup<accel::Shm>& group, const Options& options) {
  const std::string path = options.init.value_or("");
  const SavedModel saved(path);
  if (!saved.alphabets || !saved.positions) throw std::runtime_error(path + " is not a model that seq2seq saved.");
  const Sizes sizes{saved.alphabets->source.size(), saved.alphabets->target.size(), *saved.positions};
  GroupStorage storage(group);
  const auto operations = make_operations(group.device(), group.stream(), options.precision);
  Model model(*operations, storage, architecture_of(sizes), model_options(options, sizes, sizes.positions, 1));
  accel::DataParallel ddp(group, model.parameters());
  require_whole(accel::load_weights(ddp, path, {.partial = true}));
  return answer_lines(*saved.alphabets, model, sizes.positions);
}

}  // namespace

int transcribe(const Options& options) try {
  bool all = false;
  accel::launch_threads<accel::Shm>(1, [&](auto& group) { all = load_and_answer(group, options); });
  return all ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "seq2seq: " << error.what() << '\n';
  return 1;
}

}  // namespace seq2seq
