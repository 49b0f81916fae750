#include <accel/detail/base/json.hpp>
#include <accel/detail/launchers/accelerate.hpp>
#include <accel/detail/launchers/slurm_lists.hpp>

#include <doctest/doctest.h>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "fuzz/targets.hpp"
#include "launch_inputs.hpp"

namespace launchers {

using namespace accel::detail;

TEST_CASE("JSON keeps every kind of value, and 64-bit integers exactly") {
  const Json root = parse_json(R"( {"b": [1, -2.5e-3, true, null, {}], "a": 18446744073709551615} )", "text");
  CHECK(to_json(root) == R"({"a":18446744073709551615,"b":[1,-2.5e-3,true,null,{}]})");
  CHECK(root.find("a")->number<std::uint64_t>() == UINT64_MAX);
  CHECK(!root.find("a")->number<int>());
  CHECK(root.find("b")->items[1].number<double>() == -2.5e-3);
  CHECK(root.find("c") == nullptr);
}

TEST_CASE("JSON strings survive escaping both ways") {
  CHECK(parse_json(R"("\u00e9\u20ac\ud83d\ude00\n\/\ud83d\u0041")", "text").text == "é€😀\n/\uFFFDA");
  const std::string awkward("a\"b\\c\n\0é\x1f", 10);
  CHECK(parse_json(json_string(awkward), "text").text == awkward);
}

TEST_CASE("bad JSON is refused with its place and cause") {
  const auto error = [](std::string_view text) { return refusal([&] { return parse_json(text, "f.json"); }); };
  check_mentions(error("{\n  \"a\": 1,\n}"), {"f.json", "line 3, column 1", "a key in double quotes"});
  check_mentions(error(R"({"a": 1, "a": 2})"), {"'a' is there twice"});
  check_mentions(error(R"("C:\data")"), {"write a backslash as two"});
  for (const auto* text :
       {"", "01", "1.", "-", "1e", "[1 2]", "[1,]", "nul", "\"a", "\"\\u12\"", "\"\n\"", "{} x", "NaN"}) {
    check_mentions(error(text), {"not valid JSON"});
  }
  check_mentions(error(std::string(100000, '[')), {"deeper than the limit of 64"});
  check_mentions(error(std::string(2 << 20, ' ')), {"limit of 1048576 bytes"});
  CHECK(parse_json(std::string(64, '[') + std::string(64, ']'), "f.json").items.size() == 1);
}

TEST_CASE("a config reads the same however it was saved") {
  const std::string yaml = "distributed_type: MULTI_GPU\nmixed_precision: 'bf16'\nnum_processes: 4\n";
  std::string utf16 = "\xFF\xFE";
  for (const char letter : yaml) utf16 += {letter, '\0'};
  for (const std::string& text : std::vector<std::string>{
           yaml,
           utf16,
           "\xEF\xBB\xBF" + yaml,
           "---\r\n# mine\r\nmixed_precision: BF16  # A100\r\n\r\n\"num_processes\" : '4' \r\n...\r\n",
           "mixed_precision: \"bf16\"\rnum_processes: 4.0",
           "  mixed_precision: bf16\n  num_processes: 4\n",
           "fsdp_config:\n  num_processes: 9\ncommands:\n- a: b\ntpu_env: []\n" + yaml,
           "\xEF\xBB\xBF{\r\n\t\"num_processes\": \"4\", \"fp16\": true, \"mixed_precision\": \"bf16\"}",
       }) {
    CAPTURE(text);
    const AccelerateConfig config(text, "c.yaml");
    CHECK(config.number("num_processes", 1)->value == 4);
    CHECK(config.precision() == accel::DataType::bf16);
  }
}

TEST_CASE("a config that could be misread is refused") {
  const auto error = [](std::string_view text) {
    return refusal([&] { return AccelerateConfig(text, "c.yaml").number("num_processes", 1); });
  };
  check_mentions(error("debug: false\n  num_processes: 4"), {"c.yaml, line 2", "indented under 'debug'"});
  check_mentions(error("debug: false\n\tnum_processes: 4"), {"line 2", "tab"});
  check_mentions(error("num_processes: 4\nnum_processes: 2"), {"twice"});
  check_mentions(error("num_processes: 4\n---\ndebug: true"), {"second document"});
  check_mentions(error("num_processes:\n  4"), {"num_processes in c.yaml", "one line"});
  check_mentions(error("num_processes = 4"), {"expected 'key: value'"});
  check_mentions(error("num_processes: 2.5"), {"'2.5'", "whole number"});
  check_mentions(error("num_processes: 0"), {"from 1 to"});
  check_mentions(error(""), {"not an accelerate config"});
  check_mentions(error(std::string(2 << 20, '#')), {"limit of 1048576 bytes"});
}

TEST_CASE("Slurm's node lists expand with their zero padding") {
  using Names = std::vector<std::string>;
  CHECK(parse_node_list("red,green", "list") == Names{"red", "green"});
  CHECK(parse_node_list("gpu-a-[007-009,012]", "list") == Names{"gpu-a-007", "gpu-a-008", "gpu-a-009", "gpu-a-012"});
  CHECK(parse_node_list("n1,m[01,03],z", "list") == Names{"n1", "m01", "m03", "z"});
  CHECK(parse_node_list("r[0-1]_n[9-10].x", "list") == Names{"r0_n9.x", "r0_n10.x", "r1_n9.x", "r1_n10.x"});
  for (const auto* list :
       {"", "a,", "a,,b", "a[", "a]", "a[]", "a[2-1]", "a[1-2-3]", "a[x]", "a[1,]", "a[[1]]", "a b"}) {
    check_mentions(refusal([&] { return parse_node_list(list, "NODES"); }), {"NODES", "not a Slurm node list"});
  }
  for (const auto* list : {"a[0-999999999999]", "a[0-999]b[0-999]"}) {
    check_mentions(refusal([&] { return parse_node_list(list, "NODES"); }), {"limit of 65536"});
  }
}

TEST_CASE("Slurm's task lists expand their repeats") {
  CHECK(parse_task_list("2(x3),1", "list") == std::vector{2, 2, 2, 1});
  for (const auto* list : {"", "2(x)", "2(3)", "2(x3", "(x3)", "-1", "2(x0)", "1(x999999999)"}) {
    check_mentions(refusal([&] { return parse_task_list(list, "TASKS"); }), {"TASKS", "not a Slurm task list"});
  }
}

TEST_CASE("the fuzzers' seeds are accepted, and do no harm when cut short anywhere") {
  int seeds = 0;
  for (const fuzz::Target& target : fuzz::targets) {
    std::error_code absent;
    for (const auto& file :
         std::filesystem::directory_iterator(cat(ACCEL_TESTS_DIR "/unit/launchers/fuzz/seeds/", target.name), absent)) {
      const std::string seed = read_file(file.path()).value();
      CHECK_MESSAGE(target.accepts(seed), file.path().string());
      for (std::size_t size = 0; size < seed.size(); ++size) (void)target.accepts(seed.substr(0, size));
      ++seeds;
    }
  }
  CHECK(seeds >= 8);
}

}  // namespace launchers
