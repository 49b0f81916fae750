/// @file
/// Whole-file reading and writing. Errors name the path and the cause, and a failed write keeps the old file.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace seq2seq {

/// Each of `readers` ranks opens the path for itself, so a pipe is refused unless there is only one.
std::string read_file(const std::string& path, std::size_t max_mebibytes, int readers);

/// `path` never holds a part of the bytes.
void write_file(const std::string& path, std::string_view bytes);

/// Makes the folder and its parents, and checks that files can be written there.
void prepare_folder(const std::string& path);

/// The one file in or under a folder, not counting hidden ones and `other`.
std::string only_file_in(const std::string& folder, const std::string& other);

/// Throws "cannot <action> <path>: <what errno says>".
[[noreturn]] void throw_file_error(std::string_view action, const std::string& path);

}  // namespace seq2seq
