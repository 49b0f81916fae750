/// @file
/// The values recorded from PyTorch by oracles/make.py.
#pragma once

#include <nlohmann/json.hpp>

#include <cstdlib>
#include <fstream>
#include <string>

namespace test {

inline nlohmann::json oracle_cases(const std::string& name) {
  const char* moved = std::getenv("ACCEL_TESTS_DIR");  // For a program that was built in another checkout.
  const std::string folder = moved != nullptr ? moved : ACCEL_TESTS_DIR;
  return nlohmann::json::parse(std::ifstream(folder + "/support/oracles/" + name + ".json")).at("cases");
}

}  // namespace test
