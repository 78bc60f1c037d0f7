#include "base/error.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace estafet {

void throw_error(ErrorKind kind, std::string field, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, fmt::vformat(format, args), std::move(field));
}

void abort_on_broken_invariant(const char* condition, const char* file, int line) {
  fmt::print(stderr, "estafet: broken invariant at {}:{}: {}\n", file, line, condition);
  std::abort();
}

std::string system_error_text() { return std::generic_category().message(errno); }

}  // namespace estafet
