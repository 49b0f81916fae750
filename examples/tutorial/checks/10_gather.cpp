// The check of exercise 10.
#include "10_gather.hpp"

#include <string>
#include <vector>

#include "check.hpp"

int main() {
  return check::run([] {
    check::on_ranks({1, 3, 8}, [](auto& group) {
      std::vector<std::string> texts{"cats", "", "ends in a space ", std::string(3, '\0'), "a", std::string(999, 'z'),
                                     "b",    "c"};
      texts.resize(static_cast<std::size_t>(group.size()));
      const auto all = gather_texts(group, texts[static_cast<std::size_t>(group.rank())]);
      check::expect(all.size() == texts.size(), "there are ", all.size(), " texts");
      for (std::size_t i = 0; i < all.size(); ++i) {
        check::expect(all[i] == texts[i], "text ", i, " is '", all[i], "', and should be '", texts[i], "'");
      }
    });
  });
}
