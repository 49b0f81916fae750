#include <support/errors.hpp>
#include <support/safetensors_files.hpp>
#include <support/scratch.hpp>

#include <accel/train/safetensors.hpp>

#include <doctest/doctest.h>

#include <sys/stat.h>
#include <unistd.h>
#include <string>
#include <vector>

namespace test::safetensors {

using accel::Safetensors;
using accel::UsageError;
using Names = std::vector<std::string>;

void check_refused(const std::string& bytes, std::string_view why) {
  const Scratch folder;
  folder.write("w.safetensors", bytes);
  check_throws<UsageError>([&] { (void)Safetensors(folder / "w.safetensors"); }, {why, "w.safetensors"});
}

TEST_CASE("Safetensors gives names, shapes, bytes and metadata, of any dtype") {
  const Scratch folder;
  folder.write("model.safetensors", safetensors_of({{"z", "F4", "2,3", "abc"},
                                                    {"scalar", "I16", "", "de"},
                                                    {"none", "C64", "0,9", ""},
                                                    {"\\u00e9", "BOOL", "1", "f"}},
                                                   R"({"note":"a\nb"})"));
  for (const std::string& path : {folder.path(), folder / "", folder / "model.safetensors"}) {
    const Safetensors file(path);
    CHECK(file.names() == Names{"none", "scalar", "z", "\xC3\xA9"});
    CHECK((file.shape("z") == std::vector<std::size_t>{2, 3} && file.shape("scalar")->empty() && !file.shape("y")));
    CHECK((file.bytes("z") == "abc" && file.bytes("scalar") == "de" && file.bytes("none").empty()));
    CHECK((file.metadata("note") == "a\nb" && !file.metadata("format")));
    check_throws<UsageError>([&] { (void)file.bytes("y"); }, {"model.safetensors", "no tensor 'y'"});
  }
  CHECK(Safetensors(ACCEL_TESTS_DIR "/support/checkpoints/version-1/step-000000003.safetensors").bytes("user/note") ==
        "kept for good");
}

TEST_CASE("a header that does not describe its file is refused") {
  const auto one = [](const std::string& fields) {
    return safetensors_with_header(R"({"a":{)" + fields + "}}", "1234");
  };
  check_refused(one(R"("dtype":"F32","shape":[2],"data_offsets":[0,4])"), "'a' [2] F32 does not take the 4 bytes");
  check_refused(one(R"("dtype":"F4","shape":[9],"data_offsets":[0,4])"), "does not take");
  check_refused(one(R"("dtype":"F128","shape":[],"data_offsets":[0,4])"), "unknown dtype 'F128'");
  check_refused(one(R"("dtype":"U8","shape":[-4],"data_offsets":[0,4])"), "no valid shape");
  check_refused(one(R"("dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0])"), "2^48");
  check_refused(one(R"("dtype":"U8","shape":[3],"data_offsets":[1,4])"), "follows a gap");
  check_refused(one(R"("dtype":"U8","shape":[4],"data_offsets":[4,0])"), "no valid data_offsets");
  check_refused(one(R"("dtype":"U8","shape":[3],"data_offsets":[0,3])"), "too long");
  check_refused(
      one(R"("dtype":"U8","shape":[4],"data_offsets":[0,4]},"b":{"dtype":"U8","shape":[1],"data_offsets":[3,4])"),
      "'b' overlaps");
  check_refused(one(R"("shape":[4])"), "no dtype");
  check_refused(safetensors_of({{"a", "U8", "1", "x"}, {"a", "U8", "1", "y"}}), "twice");
  check_refused(safetensors_of({}, R"({"n":1})"), "'n' is not a string");
  check_refused(safetensors_with_header("[]"), "not a JSON object");
  const std::string whole = safetensors_of({{"a", "U8", "9", "123456789"}});
  for (std::size_t size = 1; size < whole.size(); ++size) check_refused(whole.substr(0, size), " ");
  check_refused(whole.substr(0, whole.size() - 1), "cut short: it has 8 bytes of data, and its header lists 9");
}

TEST_CASE("a header past a limit is refused") {
  std::string ones = "1";
  for (int i = 0; i < 6; ++i) ones += ',' + ones;
  check_refused(safetensors_of({{"a", "U8", ones + ",1", "x"}}), "more than 64 dimensions");
  for (int i = 0; i < 15; ++i) ones += ',' + ones;
  check_refused(safetensors_of({{"a", "U8", ones, "x"}}), "limit of 2000000 JSON values");

  const Scratch folder;
  for (const char* name : {"big.safetensors", "big.json"}) {
    folder.write(name, bytes_of<std::uint64_t>({100'000'001}));
    REQUIRE(::truncate((folder / name).c_str(), 200'000'000) == 0);
    check_throws<UsageError>([&] { (void)Safetensors(folder / name); }, {name, "limit of 100 MB"});
  }
}

TEST_CASE("what is mistaken for safetensors is called by its name") {
  check_refused("", "is empty");
  check_refused("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer");
  check_refused("PK\3\4 and so on", "pickle");
  check_refused("\x80\x02\x8a\x0al\xfc\x9c and so on", "pickle");
  check_refused("GGUF and so on", "GGUF");
  check_refused("<!doctype html>", "web page");

  const Scratch folder;
  const auto open = [&] { (void)Safetensors(folder.path()); };
  check_throws<accel::SystemError>([&] { (void)Safetensors(folder / "none"); }, {"none", "No such file"});
  check_throws<UsageError>([] { (void)Safetensors(""); }, {"no path"});
  check_throws<UsageError>(open, {folder.path(), "has neither model.safetensors"});
  folder.write("adapter.safetensors", safetensors_with_header("{}" + std::string(0x280 - 2, ' ')));
  CHECK(Safetensors(folder / "adapter.safetensors").names().empty());  // It begins as a pickle does.
  check_throws<UsageError>(open, {"It has 'adapter.safetensors'"});
  folder.write("pytorch_model.bin", "PK\3\4");
  check_throws<UsageError>(open, {"has pytorch_model.bin", "pickle"});
  REQUIRE(::mkfifo((folder / "model.safetensors").c_str(), 0600) == 0);
  check_throws<UsageError>(open, {"not a regular file"});
}

TEST_CASE("shards are found through links, as in the hub's cache, and an index must be true to them") {
  const Scratch blobs;
  const Scratch folder;
  blobs.write("1", safetensors_of({{"c", "U8", "1", "C"}, {"a", "U8", "1", "A"}}, R"({"format":"pt"})"));
  blobs.write("2", safetensors_of({{"b", "U8", "1", "B"}}, "null"));
  for (const auto& [blob, name] : {std::pair("0", "model.safetensors.index.json"), {"1", "one"}, {"2", "two"}})
    REQUIRE(::symlink((blobs / blob).c_str(), (folder / name).c_str()) == 0);
  const auto open = [&](const std::string& map) {
    blobs.write("0", R"({"metadata":{"total_size":3},"weight_map":{)" + map + "}}");
    return Safetensors(folder.path());
  };
  const Safetensors file = open(R"("a":"one","b":"two","c":"one")");
  CHECK(file.names() == Names{"a", "b", "c"});
  CHECK((file.bytes("a") + file.bytes("b") + file.bytes("c") == "ABC" && file.metadata("format") == "pt"));

  blobs.write("0", "\xEF\xBB\xBF" + blobs.read("0") + "\r\n");
  CHECK(Safetensors(folder.path()).names() == file.names());

  const auto refused = [&](const std::string& map, std::string_view why) {
    check_throws<UsageError>([&] { (void)open(map); }, {why, "model.safetensors.index.json"});
  };
  refused(R"("a":"one","b":"one","c":"one")", "puts 'b' in 'one', which lacks it");
  refused(R"("a":"one","c":"one","d":"one")", "puts 'd' in 'one', which lacks it");
  refused(R"("a":"one","b":"two")", "does not put 'c' in 'one', which has it");
  refused(R"("b":"../two")", "outside its folder");
  refused(R"("b":")" + folder / "two\"", "outside its folder");
  refused(R"("b":2)", "names no file for 'b'");
  check_throws<accel::SystemError>([&] { (void)open(R"("b":"three")"); }, {"three", "No such file"});
  folder.write("config.json", "{}");
  check_throws<UsageError>([&] { (void)Safetensors(folder / "config.json"); }, {"config.json", "no weight_map"});
}

}  // namespace test::safetensors
