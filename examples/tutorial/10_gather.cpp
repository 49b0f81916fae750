// Lesson 10: ranks generate texts of different lengths, and each comes back once, in order.
#include <accel/ddp.hpp>

#include <cstdio>
#include <string>
#include <vector>

#include "course.hpp"

int main(int argc, char** argv) {
  const bool mistake = course::has_flag(argc, argv, "--mistake");
  return accel::launch(argc, argv, [&](auto& group) {
    std::vector<std::string> words{"ox", "cat", "mouse", "elephant", "bee"};
    std::vector<std::string> plurals{"oxen", "cats", "mice", "elephants", "bees"};
    const auto generate = [](const std::string& word) { return word + 's'; };

    // Repeats samples from the start until every rank has as many.
    for (std::size_t i = 0; mistake && words.size() % static_cast<std::size_t>(group.size()) != 0; ++i) {
      words.push_back(words[i]);
      plurals.push_back(plurals[i]);
    }

    const auto mine = accel::eval_shard(group, words.size());
    std::vector<std::string> texts;
    for (const std::size_t sample : mine.indices()) texts.push_back(generate(words[sample]));
    const auto all = accel::gather_for_eval(group, mine, texts);  // all[i] belongs to words[i].

    if (!group.is_main()) return;
    std::size_t right = 0;
    for (std::size_t i = 0; i < all.size(); ++i) {
      std::printf("%s -> %s%s\n", words[i].c_str(), all[i].c_str(), all[i] == plurals[i] ? "" : " (wrong)");
      if (all[i] == plurals[i]) ++right;
    }
    std::printf("accuracy %zu%%\n", 100 * right / all.size());
  });
}
