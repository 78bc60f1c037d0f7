// Checks texts against schemas, and writes random documents: one JSON request a line in, one JSON answer a line out.

#include <ctime>
#include <iostream>
#include <random>
#include <string>

#include "base/json.h"
#include "grammar/schema/schema_writer.h"

namespace estafet::grammar {
namespace {

bool admits(const Rule& rule, std::string_view text) {
  Run run;
  Paths paths = run.begin(rule);
  Paths next;
  for (size_t at = 0; at < text.size(); ++at, std::swap(paths, next)) {
    if (!run.advance(paths, at, text[at], next)) return false;
  }
  return paths.may_end;
}

// Null if it grows too long.
Json random_document(const Rule& rule, std::mt19937& random) {
  constexpr size_t kMostBytes = 2000;
  constexpr std::string_view kClosers = "\"]},";
  Run run;
  Paths paths = run.begin(rule);
  Paths next;
  std::string text;
  for (; text.size() < kMostBytes; std::swap(paths, next)) {
    if (paths.may_end && random() % 2 == 0) return {{"text", text}};
    const auto takes = [&](uint8_t byte) {
      return run.advance(paths, text.size(), byte, next) && !(text += static_cast<char>(byte)).empty();
    };
    bool taken = takes(kClosers[random() % kClosers.size()]);
    const uint32_t first = random() % 128;
    const uint32_t stride = random() | 1U;
    for (uint32_t step = 0; step < 256 && !taken; ++step) taken = takes(first + (step * stride));
    if (!taken) return {{paths.may_end ? "text" : "stuck", text}};
  }
  return nullptr;
}

Json answer_to(const Json& request) {
  Effort effort;
  RuleSet rules(effort);
  try {
    const std::clock_t start = std::clock();
    const Rule* rule =
        SchemaWriter(rules, nullptr, {}).add(request["schema"], {.any_order = request.value("any_order", false)});
    Json answer = {{"seconds", static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC},
                   {"steps", effort.spent()},
                   {"admits", Json::array()},
                   {"documents", Json::array()}};
    for (const Json& text : request.value("texts", Json::array())) {
      answer["admits"].push_back(admits(*rule, text.get<std::string>()));
    }
    std::mt19937 random(1);
    for (int count = request.value("documents", 0); count > 0; --count) {
      if (Json document = random_document(*rule, random); !document.is_null()) {
        answer["documents"].push_back(std::move(document));
      }
    }
    return answer;
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace
}  // namespace estafet::grammar

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << estafet::dump_json(estafet::grammar::answer_to(estafet::Json::parse(line))) << '\n' << std::flush;
  }
}
