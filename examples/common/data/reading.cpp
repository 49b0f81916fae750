#include "data/reading.hpp"

#include <nlohmann/json.hpp>

#include "data/hash.hpp"

namespace seq2seq {
namespace {

const char* format_name(Format format) { return format == Format::dictionary ? "dictionary" : "pairs"; }

}  // namespace

Reading reading_for(std::string_view bytes, const Reading& flags, const std::optional<Reading>& earlier) {
  Reading reading = earlier.value_or(Reading{});
  if (flags.format) reading.format = flags.format;
  if (flags.columns.chosen()) reading.columns = flags.columns;
  const std::uint64_t file = Hash().add(bytes).value;
  if (flags.encoding || reading.encoded_file != file) reading.encoding = flags.encoding;
  reading.encoded_file = reading.encoding ? file : 0;
  return reading;
}

std::string as_flags(const Reading& reading) {
  std::string flags = reading.format ? std::string(" --format ") + format_name(*reading.format) : "";
  for (const std::size_t& column : reading.columns.source) {
    flags += (&column == reading.columns.source.data() ? " --source-columns " : ",") + std::to_string(column);
  }
  if (reading.columns.target) flags += " --target-column " + std::to_string(*reading.columns.target);
  if (reading.encoding) flags += " --encoding " + *reading.encoding;
  return flags;
}

std::string reading_to_json(const Reading& reading) {
  nlohmann::json json{{"source_columns", reading.columns.source}, {"original_rules", reading.original_rules}};
  if (reading.format) json["format"] = format_name(*reading.format);
  if (reading.arpabet) json["arpabet"] = *reading.arpabet;
  if (reading.columns.target) json["target_column"] = *reading.columns.target;
  if (reading.encoding) json.update({{"encoding", *reading.encoding}, {"encoded_file", reading.encoded_file}});
  return json.dump();
}

Reading reading_from_json(std::string_view text) {
  const auto json = nlohmann::json::parse(text);
  Reading reading;
  json.at("source_columns").get_to(reading.columns.source);
  json.at("original_rules").get_to(reading.original_rules);
  if (json.contains("format")) reading.format = json.at("format") == "dictionary" ? Format::dictionary : Format::pairs;
  if (json.contains("arpabet")) reading.arpabet = json.at("arpabet").get<bool>();
  if (json.contains("target_column")) reading.columns.target = json.at("target_column").get<std::size_t>();
  if (json.contains("encoding")) {
    reading.encoding = json.at("encoding").get<std::string>();
    json.at("encoded_file").get_to(reading.encoded_file);
  }
  return reading;
}

}  // namespace seq2seq
