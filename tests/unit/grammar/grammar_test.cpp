#include <gmock/gmock.h>

#include <random>

#include "grammar/answer.h"
#include "grammar/matcher.h"
#include "text/output/parser.h"

namespace estafet::grammar {
namespace {

using Kind = AnswerForm::Kind;

// Each byte, the end token, and tokens that reach across the parts of a document.
std::shared_ptr<const TokenMasks> test_tokens() {
  static const auto masks = [] {
    std::vector<std::string> texts(256);
    for (int byte = 0; byte < 256; ++byte) texts[byte] = static_cast<char>(byte);
    texts.insert(texts.end(), {"", "\",", "\", \"", "\"}", "\"]", "a\"", "ab", "aa", "é", "\\n", "\\\"", "\":", "12",
                               ".5", "\n</", "a<", "},{"});
    return std::make_shared<const TokenMasks>(std::move(texts));
  }();
  return masks;
}
constexpr TokenId kEnd = 256;

std::shared_ptr<const Grammar> compiled(const AnswerForm& form) {
  Effort effort;
  RuleSet rules(effort);
  const Rule* start = add_answer(rules, form);
  return std::make_shared<const Grammar>(
      Grammar{.rules = rules.release(), .start = start, .masks = test_tokens(), .end_tokens = {kEnd}});
}

AnswerForm form_of(Kind kind, Json source) {
  return {.document = AnswerForm::Document{kind, std::move(source), "field"}};
}
AnswerForm schema_form(std::string_view schema) { return form_of(Kind::kSchema, Json::parse(schema)); }

bool admits(const std::shared_ptr<const Grammar>& grammar, std::string_view text, bool whole = true) {
  std::vector<TokenId> tokens;
  for (const uint8_t byte : text) tokens.push_back(byte);
  if (whole) tokens.push_back(kEnd);
  return start_matcher(grammar)->follow(tokens);
}

// The texts of `dead_ends` start no document.
void expect_language(const AnswerForm& form, const std::vector<std::string>& good, const std::vector<std::string>& bad,
                     const std::vector<std::string>& dead_ends = {}) {
  const auto grammar = compiled(form);
  for (const std::string& text : good) EXPECT_TRUE(admits(grammar, text)) << text;
  for (const std::string& text : bad) EXPECT_FALSE(admits(grammar, text)) << text;
  for (const std::string& text : dead_ends) EXPECT_FALSE(admits(grammar, text, /*whole=*/false)) << text;
}

// Prefers the tokens that close something. `visit` sees each output so far, and its mask.
template <typename Visit>
std::string random_answer(const std::shared_ptr<const Grammar>& grammar, std::mt19937& random, const Visit& visit) {
  const auto matcher = start_matcher(grammar);
  std::vector<TokenId> output;
  std::string text;
  while (output.size() < 3000) {
    const TokenMask mask = matcher->next_tokens(output);
    EXPECT_EQ(matcher->failure(), "") << text;
    visit(text, mask);
    std::vector<TokenId> allowed;
    for (TokenId token = 0; token < count_of(test_tokens()->texts()); ++token) {
      if (allows_token(mask, token)) {
        allowed.insert(allowed.end(), token >= kEnd || token == '"' || token == '}' ? 8 : 1, token);
      }
    }
    const bool ends = allows_token(mask, kEnd) && (output.size() > 200 || random() % 2 == 0);
    if (output.emplace_back(ends ? kEnd : allowed[random() % allowed.size()]) == kEnd) break;
    text += test_tokens()->texts()[output.back()];
  }
  return text;
}

// The text that the matcher expects after `text`, which it has been through a byte at a time.
std::string foreseen_after(std::string_view schema, std::string_view text) {
  const auto matcher = start_matcher(compiled(schema_form(schema)));
  const std::vector<TokenId> output(text.begin(), text.end());
  for (size_t count = 0; count < output.size(); ++count) {
    matcher->likely_token(matcher->next_tokens(std::span(output).first(count)));
  }
  std::string foreseen;
  for (std::optional<TokenMask> mask = matcher->next_tokens(output); mask;) {
    const std::optional<TokenId> token = matcher->likely_token(*mask);
    if (token) foreseen += test_tokens()->texts()[*token];
    mask = token ? matcher->suppose(*token) : std::nullopt;
  }
  return foreseen;
}

TEST(Drafts, FollowForcedTextAndTheRepliesHabits) {
  constexpr std::string_view kSchema =
      R"({"type": "object", "additionalProperties": false, "required": ["x", "y", "zoo"],
      "properties": {"x": {"type": "string"}, "y": {"type": "string"}, "zoo": {"type": "string"}}})";
  EXPECT_EQ(foreseen_after(R"({"enum": ["north", "south"]})", R"("s)"), R"(outh")");
  EXPECT_EQ(foreseen_after(kSchema, R"({"x": "free)"), "");
  EXPECT_EQ(foreseen_after(kSchema, R"({"x": "1", "y": "2", "z)"), R"(oo": ")");
}

TEST(Drafts, WhatIsSupposedChangesNoLaterMask) {
  const auto grammar = compiled(schema_form(R"({"type": "array", "uniqueItems": true, "items": {"anyOf": [
      {"type": "string", "maxLength": 4}, {"type": "integer"}, {"type": "object"}]}})"));
  std::mt19937 random(1);
  const auto any_of = [&](const TokenMask& mask) {
    while (true) {
      const auto token = static_cast<TokenId>(random() % test_tokens()->texts().size());
      if (allows_token(mask, token)) return token;
    }
  };
  for (int round = 0; round < 10; ++round) {
    const auto matcher = start_matcher(grammar);
    for (std::vector<TokenId> output; output.size() < 25 && (output.empty() || output.back() != kEnd);) {
      const TokenMask next = matcher->next_tokens(output);
      ASSERT_EQ(next, start_matcher(grammar)->next_tokens(output));
      std::vector<TokenId> supposed = output;
      for (std::optional<TokenMask> mask = next; mask && supposed.size() < output.size() + 3;) {
        mask = matcher->suppose(supposed.emplace_back(any_of(*mask)));
        ASSERT_TRUE(!mask || mask == start_matcher(grammar)->next_tokens(supposed));
      }
      output.push_back(any_of(next));
    }
  }
}

TEST(Schema, CountsCharactersAndAllowsEscapes) {
  expect_language(schema_form(R"({"type": "string", "minLength": 1})"), {R"x("print(\"hi\")")x", R"("C:\\Users")"},
                  {R"("")"});
  expect_language(schema_form(R"({"minLength": 2, "maxLength": 2})"), {R"("\né")", R"("\ud83d\ude00\u0027")"},
                  {R"("\n")", R"("abc")", "\"a\n\""}, {R"("\udc)", R"("ab\)", "\"\xc0", "\"\xed\xa0"});
}

TEST(Schema, DoesNotAnchorAPattern) {
  expect_language(schema_form(R"({"pattern": "^https://"})"), {R"("https://a.b/\"c\"")"}, {R"(" https://")"});
  expect_language(schema_form(R"({"pattern": "@"})"), {R"("a@b")"}, {R"("ab")"});
  expect_language(schema_form(R"({"pattern": "^a|b$"})"), {R"("ax")", R"("xb")"}, {R"("xax")"});
}

TEST(Schema, CombinesFormatsPatternsAndLengths) {
  expect_language(schema_form(R"({"format": "email", "pattern": "^(?!\\.)(?!.*\\.\\.)[a-z.]+@x", "maxLength": 7})"),
                  {R"("a.b@x.y")"}, {R"("a@y.z")"}, {R"("abcdef)", R"("a..)"});
  expect_language(schema_form(R"({"pattern": "^(ab)+$|^c+d$", "minLength": 3, "maxLength": 3})"), {R"("ccd")"}, {},
                  {R"("a)", R"("cd)"});
  expect_language(schema_form(R"({"format": "date"})"), {R"("2000-02-29")"}, {R"("1900-02-29")"});
  expect_language(schema_form(R"({"type": "string", "format": "password"})"), {R"("any")"}, {"1"});
}

TEST(Schema, HoldsNumbersExactly) {
  expect_language(schema_form(R"({"multipleOf": 0.01, "minimum": 0, "exclusiveMinimum": true, "maximum": 20})"),
                  {"0.07", "19.99", "20.000", "1e1"}, {"0", "0.00"}, {"0.001", "21", "-", "20.1", "01"});
  expect_language(schema_form(R"({"type": "number", "exclusiveMinimum": 0.1})"), {"6.02e23", "0.1000001"},
                  {"0.1", "0.100000000000000001"}, {"1e-2", "1e309"});
  expect_language(schema_form(R"({"type": "integer", "multipleOf": 1009, "minimum": 5})"), {"1009000"}, {"1010", "0"},
                  {"1."});
  expect_language(schema_form(R"({"type": "integer", "nullable": true})"), {"null", "-3"}, {"true"});
}

TEST(Schema, KeepsItemsDistinctWithoutDeadEnds) {
  const auto set_of = [](const std::string& items) {
    return schema_form(R"({"uniqueItems": true, "items": )" + items + '}');
  };
  expect_language(set_of(R"({"type": "string"})"), {R"(["a", "ab", ""])"}, {R"(["a", "\u0061"])"});
  expect_language(set_of(R"({"enum": ["ab", "cd"]})"), {R"(["cd", "ab"])"}, {}, {R"(["ab", "a)", R"(["ab", "cd",)"});
  expect_language(set_of(R"({"type": "string", "pattern": "^[ab]c$"})"), {R"(["bc", "ac"])"}, {}, {R"(["ac", "a)"});
  expect_language(set_of(R"({"type": "integer", "minimum": 1, "maximum": 10})"), {"[1, 10]"}, {"[1, 1]"},
                  {"[2, 2", "[1, 10, 1"});
  expect_language(set_of("{}"), {R"([{"a": 1}, {"a": 2}, [1], [1, 2]])"},
                  {R"([{"a": 1, "b": 2}, {"b": 2, "a": 1.0}])", "[[1], [1]]"});
  expect_language(set_of(R"({"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2})"),
                  {"[[true, true], [true, false]]"}, {},
                  {"[[true, true], [true, t", "[[true, true], [true, false], [t"});
}

TEST(Schema, TakesOtherNamesAndNoNameTwice) {
  expect_language(
      schema_form(
          R"({"properties": {"a": {"type": "null"}, "b": {}}, "required": ["a"], "additionalProperties": {"type": "integer"},
                                  "patternProperties": {"^x": {"type": "string"}}, "dependentRequired": {"b": ["c"]}})"),
      {R"({"a": null, "ab": 1, "x1": ""})", R"({"b": [], "a": null, "c": 1})"},
      {R"({"a": null, "a": null})", R"({"a": null, "z": 1, "z": 1})", R"({"a": null, "x": 1})",
       R"({"a": null, "b": 1})"});
}

TEST(Schema, FollowsLogic) {
  expect_language(schema_form(R"({"oneOf": [{"type": "number"}, {"type": "integer", "maximum": 9}]})"), {"1.5", "10"},
                  {"9", "9.0"});
  expect_language(schema_form(R"({"type": "string", "not": {"enum": ["a", "b"]}})"), {R"("ab")"}, {R"("a")"});
  expect_language(
      schema_form(
          R"({"type": "object", "if": {"properties": {"k": {"const": 1}}, "required": ["k"]}, "then": {"required": ["v"]}})"),
      {R"({"k": 1, "v": 0})", R"({"k": 2})", "{}"}, {R"({"k": 1})"});
  expect_language(schema_form(R"({"contains": {"const": 1}, "maxContains": 1, "maxItems": 2})"), {"[0, 1]"},
                  {"[]", "[1, 1]"}, {"[0, 2"});
}

TEST(Schema, TakesWorkInProportionToItsSize) {
  const auto steps = [](int size) {
    AnswerForm form{.calls = &call_format("hermes"), .only_calls = true};
    Json wide;
    for (int at = 0; at < size; ++at) {
      const std::string name = fmt::format("name{}", at);
      const Json number = {{"type", "number"}, {"minimum", -at}, {"maximum", 1000.5 + at}};
      form.tools.push_back({name, {{"properties", {{"n", number}}}}});
      wide["properties"][name] = number;
      wide["required"].push_back(name);
      wide["properties"]["e"]["enum"].push_back(name);
      wide["properties"]["u"]["oneOf"].push_back(
          {{"type", "object"}, {"required", {"k"}}, {"properties", {{"k", {{"const", name}}}}}});
    }
    form.tools.push_back({"wide", wide, true});
    Effort effort;
    RuleSet rules(effort);
    add_answer(rules, form);
    return effort.spent();
  };
  EXPECT_LT(steps(200), 4.2 * steps(50));
}

TEST(Regex, ReadsTheUsualSyntax) {
  expect_language(form_of(Kind::kRegex, R"((?i)\p{Greek}+\b[^\d\s-]{,2}\x41{)"), {"αβxya{"}, {"abxa{", "α1A{"});
  expect_language(form_of(Kind::kRegex, R"((\w+ ?){1,20})"), {"a b c"}, {"a  b", ""});
  for (const char* pattern :
       {"(a", "a)", "[b-a]", R"((a)\1)", "(?<=a)b", "*", R"(\p{Nothing})", "[^\\s\\S]", "((?=a))*a"}) {
    EXPECT_THROW(compiled(form_of(Kind::kRegex, pattern)), Error) << pattern;
  }
}

TEST(Regex, StopsOnceAbandoned) {
  std::atomic<bool> abandoned = false;
  Effort effort(abandoned, [&] { abandoned = true; });
  effort.spend(Effort::kHeavySteps - 100'000);
  RuleSet rules(effort);
  EXPECT_THROW(add_answer(rules, form_of(Kind::kRegex, R"((\w+ ?){1,100})")), Effort::Abandoned);
  EXPECT_LT(effort.spent(), Effort::kHeavySteps + 1000);
}

TEST(Spacing, FollowsThePatternButAdmitsOnlySpace) {
  AnswerForm form = schema_form(R"({"items": {"type": "null"}})");
  form.spacing.pattern = "[x\t]?";
  expect_language(form, {"[null,\tnull]"}, {"[null, null]", "[xnull]"});
  form.spacing.fixed = true;
  expect_language(form, {"[null, null]"}, {"[null,null]", "[ null]"});
}

TEST(StructuralTag, HoldsWhatFollowsATrigger) {
  const std::vector<std::string> good{"no tag <f", "a<f=x>1</f>b<f=x>2</f>"};
  const std::vector<std::string> bad{"<f=y>1</f>", "<f=x>a</f>", "<f=x>1"};
  expect_language(form_of(Kind::kStructuralTag, Json::parse(R"({"triggers": ["<f="],
      "structures": [{"begin": "<f=x>", "schema": {"type": "integer"}, "end": "</f>"}]})")),
                  good, bad);
  expect_language(form_of(Kind::kStructuralTag, Json::parse(R"x({"format": {"type": "sequence", "elements": [
      {"type": "tag", "begin": "<t>", "content": {"type": "any_text"}, "end": "</t>"},
      {"type": "tags_with_separator", "separator": ",", "at_least_one": true,
       "tags": [{"begin": "(", "content": {"type": "regex", "pattern": "a+"}, "end": ")"}]}]}})x")),
                  {"<t>a</</t>(a),(aa)"}, {"<t></t>", "<t></t></t>(a)"});
}

TEST(TokenMasks, AllowJustTheTokensThatCanBeFollowed) {
  std::mt19937 random(1);
  const auto grammar = compiled(schema_form(R"({"type": "object", "required": ["s", "u"], "maxProperties": 3,
      "additionalProperties": {"type": "number"}, "properties": {"s": {"type": "string", "maxLength": 3},
      "u": {"type": "array", "uniqueItems": true, "minItems": 3, "items": {"type": "string", "pattern": "^a[ab]?$"}}}})"));
  for (int round = 0; round < 4; ++round) {
    random_answer(grammar, random, [&](const std::string& text, const TokenMask& mask) {
      grammar::Run run;
      Paths paths = run.begin(*grammar->start);
      const auto after = [&](Paths from, size_t length, std::string_view bytes) {
        for (Paths to; const char byte : bytes) {
          run.advance(from, length++, byte, to);
          from = to;
        }
        return from;
      };
      paths = after(paths, 0, text);
      for (TokenId token = 0; token < count_of(test_tokens()->texts()); ++token) {
        const bool fits =
            token == kEnd ? paths.may_end : !after(paths, text.size(), test_tokens()->texts()[token]).empty();
        ASSERT_EQ(allows_token(mask, token), fits) << text << ' ' << token;
      }
    });
  }
}

TEST(ForcedCalls, AreReadBackInEveryFormat) {
  const Json parameters = Json::parse(R"({"required": ["s", "n", "o"], "properties": {
      "s": {"type": "string", "minLength": 1, "maxLength": 3}, "n": {"type": "integer", "minimum": 3, "maximum": 9},
      "o": {"type": "object", "required": ["l"], "additionalProperties": false, "properties":
            {"l": {"type": "array", "items": {"enum": ["a b", true]}, "minItems": 1, "maxItems": 2}}}}})");
  std::mt19937 random(1);
  for (const CallFormat& format : call_formats()) {
    const auto grammar = compiled(
        {.spacing = {.fixed = true}, .tools = {{"f", parameters, true}}, .calls = &format, .only_calls = true});
    const std::string text = random_answer(grammar, random, [](const auto&, const auto&) {});
    OutputParser parser(
        {.calls = &format, .forced = true, .schemas = std::make_shared<const Json>(Json{{"f", parameters}})});
    ParsedOutput output;
    parser.push(text, output);
    parser.finish(output);
    EXPECT_EQ(output.content, "") << text;
    EXPECT_FALSE(output.calls.empty()) << text;
    for (const ToolCallPiece& call : output.calls) {
      const Json arguments = Json::parse(call.arguments, nullptr, /*allow_exceptions=*/false);
      ASSERT_EQ(arguments.size(), 3) << text << '\n' << call.arguments;
      EXPECT_TRUE(arguments["s"].is_string() && arguments["n"] >= 3 && arguments["n"] <= 9) << text << '\n'
                                                                                            << call.arguments;
      EXPECT_THAT(dump_json(arguments["o"]), testing::MatchesRegex(R"(\{"l":\[(("a b"|true),?)+\]\})")) << text;
    }
  }
}

TEST(ForcedCalls, MayFollowTextOrBreakOffReasoning) {
  for (const CallFormat& format : call_formats()) {
    const auto grammar =
        compiled({.tools = {{"f", Json::parse(R"({"properties": {"s": {"enum": ["a"]}}})"), true}}, .calls = &format});
    EXPECT_TRUE(admits(grammar, "Just text")) << format.names[0];
    EXPECT_TRUE(admits(grammar, example_call(format, "f", "s", "a"))) << format.names[0];
    EXPECT_FALSE(admits(grammar, example_call(format, "f", "s", "b"))) << format.names[0];
  }
  const std::string call = example_call(call_format("hermes"), "f");
  expect_language({.tools = {{"f", Json::object()}},
                   .calls = &call_format("hermes"),
                   .only_calls = true,
                   .reasoning_format = &reasoning_format("qwen3"),
                   .reasoning = Reasoning::kOpen},
                  {"hm</think>\n\n" + call, "hm" + call}, {"hm", "hm</think>no"});
}

}  // namespace
}  // namespace estafet::grammar
