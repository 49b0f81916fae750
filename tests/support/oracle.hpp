/// @file
/// The values recorded from PyTorch by oracles/make.py.
#pragma once

#include <nlohmann/json.hpp>

#include <fstream>
#include <string>

namespace test {

inline nlohmann::json oracle_cases(const std::string& name) {
  return nlohmann::json::parse(std::ifstream(ACCEL_TESTS_DIR "/oracles/" + name + ".json")).at("cases");
}

}  // namespace test
