#pragma once

#include <fmt/core.h>

#include <fusejit/error.hpp>
#include <string>
#include <string_view>

#include "runtime/support/text.hpp"

namespace fusejit::detail {

// Call while handling an Error: throws one of the same class whose message starts with `where`.
[[noreturn]] inline void rethrow_within(std::string_view where) {
  const auto message = [&](const Error& error) { return fmt::format("{}: {}", where, error.what()); };
  try {
    throw;
  } catch (const ConfigError& error) {
    throw ConfigError(message(error));
  } catch (const ArgumentError& error) {
    throw ArgumentError(message(error));
  } catch (const CompileError& error) {
    throw CompileError(message(error));
  } catch (const CacheError& error) {
    throw CacheError(message(error));
  } catch (const DriverError& error) {
    throw DriverError(message(error));
  } catch (const Error& error) {
    throw Error(message(error));
  }
}

template <class Work>
decltype(auto) within(std::string_view where, const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    rethrow_within(where);
  }
}

template <class... Args>
[[noreturn]] void refuse_key(std::string_view key, fmt::format_string<Args...> problem, Args&&... args) {
  throw ConfigError(fmt::format("key {}: {}", in_quotes(key), fmt::format(problem, std::forward<Args>(args)...)));
}

}  // namespace fusejit::detail
