/// @file
/// Runs the seq2seq program as a user would, in a folder of its own.
#pragma once

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include <sys/wait.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include "data/files.hpp"
#include "seq2seq/saved_model.hpp"

namespace seq2seq::test {

class Folder {
 public:
  Folder() : path_(std::filesystem::temp_directory_path() / "seq2seq-XXXXXX") { REQUIRE(::mkdtemp(path_.data())); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  /// Runs a shell command here, in which `seq2seq` is the program, and keeps all that it prints in `output`.
  int run(const std::string& command) {
    const std::string line =
        "cd '" + path_ + "' && seq2seq() { '" SEQ2SEQ_PROGRAM "' \"$@\"; } && { " + command + "; } >output 2>&1";
    const int status = std::system(line.c_str());
    output = read("output");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  void must_run(const std::string& command) {
    const int status = run(command);
    REQUIRE_MESSAGE(status == 0, command, "\n", output);
    CHECK_MESSAGE(output.find("add_per_rank") == std::string::npos, output);  // Ranks must agree on what is saved.
  }

  void write(const std::string& name, const std::string& bytes) const {
    prepare_folder(std::filesystem::path(path_ + "/" + name).parent_path());
    write_file(path_ + "/" + name, bytes);
  }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool holds(const std::string& name) const { return std::filesystem::exists(path_ + "/" + name); }
  [[nodiscard]] std::string read(const std::string& name) const { return read_file(path_ + "/" + name, 64, 1); }
  [[nodiscard]] nlohmann::json json(const std::string& name) const { return nlohmann::json::parse(read(name)); }

  [[nodiscard]] std::vector<float> weights(const std::string& out) const {
    std::vector<float> all;
    const accel::Safetensors file(path_ + "/" + out + "/model.safetensors");
    for (const std::string& name : file.names()) {
      const std::string bytes = file.bytes(name);
      const std::size_t first = all.size();
      all.resize(first + bytes.size() / sizeof(float));
      std::memcpy(all.data() + first, bytes.data(), bytes.size());
    }
    return all;
  }

  std::string output;

 private:
  std::string path_;
};

/// The command that runs the program on CPU ranks.
inline std::string on(int ranks, const std::string& flags) {
  return "ACCEL_BACKEND=shm ACCEL_NPROC=" + std::to_string(ranks) + " seq2seq " + flags;
}

/// The command that starts the program on CPU ranks, and sends it `signal` once `log` has `steps` lines.
inline std::string signalled(int ranks, const std::string& flags, const std::string& signal, const std::string& log,
                             std::size_t steps) {
  return "ACCEL_BACKEND=shm ACCEL_NPROC=" + std::to_string(ranks) + " '" SEQ2SEQ_PROGRAM "' " + flags +
         " & for try in $(seq 6000); do kill -0 $! || break; [ -f " + log + " ] && [ $(wc -l <" + log + ") -ge " +
         std::to_string(steps) + " ] && break; sleep 0.02; done; kill -" + signal + " $!; wait $!";
}

/// A lexicon that is not in ARPAbet: `ka<TAB>k a ʔ` and the like, with `extra` after each line's second column.
inline std::string syllable_lexicon(const std::string& consonants, const std::string& extra = "") {
  std::string text;
  for (const char consonant : consonants) {
    for (const char vowel : std::string("aeiou"))
      text += std::string{consonant, vowel, '\t', consonant, ' ', vowel} + " ʔ" + extra + "\n";
  }
  return text;
}

/// The numbers below `count`, with a made-up phoneme for each digit. Another `shift` gives other phonemes.
inline std::string number_dictionary(int count, int shift = 0) {
  const Pieces phonemes = split("Z W T TH F V S EH EY N");
  std::string text;
  for (int number = 0; number < count; ++number) {
    text += std::to_string(number);
    for (const char digit : std::to_string(number))
      text.append(" ").append(phonemes[static_cast<std::size_t>((digit - '0' + shift) % 10)]);
    text += '\n';
  }
  return text;
}

}  // namespace seq2seq::test
