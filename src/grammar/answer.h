#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/hash.h"
#include "base/json.h"
#include "grammar/rules/rule_set.h"
#include "grammar/schema/notation.h"
#include "text/output/formats.h"

namespace estafet::grammar {

// All that a request asks of the form of its answer. Each path is that of the field which asked.
struct AnswerForm {
  enum class Kind : uint8_t { kSchema, kRegex, kChoice, kEbnf, kStructuralTag };

  struct Document {
    Kind kind = Kind::kSchema;
    Json source;  // a schema, a string, a list of strings, a string or a structural tag
    std::string path;
  };

  struct Tool {
    std::string name;
    Json parameters;
    bool strict = false;
    std::string path;
  };

  std::optional<Document> document;
  Spacing spacing;
  std::string spacing_path;

  // Calls are an alternative to the document, or without one may follow any text.
  std::vector<Tool> tools;
  const CallFormat* calls = nullptr;
  bool only_calls = false;
  bool parallel_calls = true;

  const ReasoningFormat* reasoning_format = nullptr;
  Reasoning reasoning = Reasoning::kOff;

  std::string cache_salt;  // forms share a compiled grammar only if they have the same, as prompts do KV

  // The field to blame for the whole.
  std::string path() const { return document ? document->path : "tools"; }
  Sha256 digest() const;
};

// The settled rule for the whole answer, as the parser of text/output reads it. For an EBNF document it has a hand-over
// rule. An Error's field is the path of the part at fault, or empty if no one part is.
const Rule* add_answer(RuleSet& rules, const AnswerForm& form);

}  // namespace estafet::grammar
