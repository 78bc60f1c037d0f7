#include "grammar/xgrammar_glue.h"

#include <stdexcept>
#include <unordered_set>
#include <utility>

// The library's private headers, which cmake/Xgrammar.cmake shows to this file alone.
#include "compiled_grammar_impl.h"
#include "json_schema_converter.h"
#include "lark_converter.h"
#include "structural_tag.h"

namespace estafet::grammar {
namespace {

thread_local std::string first_warning;

}  // namespace

void compute_masks(xgrammar::CompiledGrammar& compiled, const std::function<void()>& check) {
  using xgrammar::ParserState;
  const xgrammar::Grammar& grammar = compiled->grammar;
  for (int rule = 0; rule < grammar->NumRules(); ++rule) {
    const auto& automaton = grammar->per_rule_fsms[rule]->GetFsm();
    std::unordered_set<int> states;
    automaton.GetReachableStates(&states);
    for (const int state : states) {
      if (!automaton.IsScanableState(state)) continue;
      check();
      compiled->GetAdaptiveTokenMask(
          ParserState(rule, grammar->GetRule(rule).body_expr_id, state, ParserState::kNoPrevInputPos, 0));
    }
  }
}

std::string take_library_warning() { return std::exchange(first_warning, {}); }

}  // namespace estafet::grammar

namespace xgrammar {

void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int level, const std::string& message) {
  if (level == XGRAMMAR_LOG_LEVEL_WARNING && estafet::grammar::first_warning.empty()) {
    estafet::grammar::first_warning = message;
  }
}

// Estafet gives the library only EBNF, so its other front ends are left out of the build. These satisfy the linker.
// NOLINTBEGIN(performance-unnecessary-value-param): the signature is the library's
Grammar JSONSchemaToGrammar(const std::string&, bool, std::optional<int>,
                            std::optional<std::pair<std::string, std::string>>, bool, std::optional<int>, bool,
                            JSONFormat, std::vector<std::string>) {
  throw std::logic_error("xgrammar's schema converter is not built");
}
// NOLINTEND(performance-unnecessary-value-param)

Grammar LarkToGrammar(const std::string&, const std::optional<TokenizerInfo>&, const std::vector<NamedGrammar>&) {
  throw std::logic_error("xgrammar's Lark converter is not built");
}

Result<Grammar, StructuralTagError> StructuralTagToGrammar(const std::string&, const std::optional<TokenizerInfo>&) {
  throw std::logic_error("xgrammar's structural tags are not built");
}

}  // namespace xgrammar
