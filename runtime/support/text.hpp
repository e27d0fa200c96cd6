// Pieces of messages, and users' text files.
#pragma once

#include <cstddef>
#include <filesystem>
#include <fusejit/tensor.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fusejit::detail {

// Control characters are escaped and a very long text is cut, so that any text is safe in a message.
std::string in_quotes(std::string_view text);
std::string lower_case(std::string_view text);
std::string to_string(const Dims& dims);

// `did you mean "eps"?` when one of `known` is close to `word`, and otherwise a list of them.
std::string suggestion(std::string_view word, const std::vector<std::string_view>& known);

// A C++ identifier.
bool is_identifier(std::string_view text);

// Nothing if the variable is unset or empty.
std::optional<std::string> environment(const char* name);

// A regular file as it is. Throws ConfigError.
std::string read_bytes(const std::filesystem::path& path, std::size_t max_bytes);

// UTF-8 text without its byte order mark, and with "\n" for each line ending. Throws ConfigError.
std::string read_text(const std::filesystem::path& path, std::size_t max_bytes);
std::string normalize_text(std::string_view bytes);

}  // namespace fusejit::detail
