// Lesson 5: ranks generate texts of different lengths, and each comes back once, in order.
#include <accel/ddp.hpp>

#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

int main(int argc, char** argv) {
  const bool mistake = argc > 1 && std::string_view(argv[1]) == "--mistake";
  return accel::launch(argc, argv, [&](auto& group) {
    const std::vector<std::string> words{"stressed", "on", "", "drawer", "pots"};
    const auto generate = [](const std::string& word) { return std::string(word.rbegin(), word.rend()); };

    const auto mine = accel::eval_shard(group, words.size());
    std::vector<std::string> texts;
    for (const std::size_t sample : mine.indices()) texts.push_back(generate(words[sample]));

    if (mistake) {
      std::string room(texts[0].size() * static_cast<std::size_t>(group.size()), ' ');
      group.all_gather(texts[0], room);
    }
    const auto all = accel::gather_for_eval(group, mine, texts);
    for (std::size_t i = 0; group.is_main() && i < all.size(); ++i) {
      std::printf("'%s' -> '%s'\n", words[i].c_str(), all[i].c_str());
    }
  });
}
