#pragma once

#include <fmt/base.h>

#include <string>

#include "gradloom/error.h"

namespace gradloom {

// Compiled once, so that the rest of the project includes only the light part of fmt.
std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string strf(fmt::format_string<Args...> pattern, Args&&... args) {
  return format_arguments(pattern.get(), fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> pattern, Args&&... args) {
  throw Error(format_arguments(pattern.get(), fmt::make_format_args(args...)));
}

template <class... Args>
void check(bool holds, fmt::format_string<Args...> pattern, Args&&... args) {
  if (!holds) throw Error(format_arguments(pattern.get(), fmt::make_format_args(args...)));
}

// As check, for a wrong call.
template <class... Args>
void require(bool holds, fmt::format_string<Args...> pattern, Args&&... args) {
  if (!holds) throw UsageError(format_arguments(pattern.get(), fmt::make_format_args(args...)));
}

// Runs `work`, and puts `context` (a file, a node, a pass) in front of the message of any error from it.
template <class Work>
decltype(auto) with_context(const std::string& context, Work&& work) {
  try {
    return work();
  } catch (const UsageError&) {
    throw;
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    fail("{}: {}", context, error.what());
  }
}

// The items of `range`, formatted, with `separator` between them.
template <class Range>
std::string join(const Range& range, const char* separator = ", ") {
  std::string text;
  const char* before = "";
  for (const auto& item : range) {
    text += strf("{}{}", before, item);
    before = separator;
  }
  return text;
}

// Lets `{}` print a type that has a to_string.
struct ToStringFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  template <class T>
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

}  // namespace gradloom
