#include "text/bpe/named_rules.h"

#include <array>

namespace estafet::bpe {
namespace {

constexpr std::string_view kLlama3Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                          R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                         R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
                                          R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kO200kWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr auto kThousandsCuts = std::to_array<std::string_view>({R"(\d{1,3}(?=(?:\d{3})*\b))"});

constexpr auto kDeepseekV3Cuts =
    std::to_array<std::string_view>({R"(\p{N}{1,3})", R"([\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+)"});
constexpr std::string_view kDeepseekV3Words = R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
                                              R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepseekEastAsian = R"([\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+)";
constexpr auto kDeepseekCoderCuts =
    std::to_array<std::string_view>({R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepseekEastAsian});
// The original lists the letters that have a case, but for these ranges.
constexpr auto kDeepseekLlmCuts = std::to_array<std::string_view>(
    {R"([\r\n])",
     R"(\s?[\p{Lu}\p{Ll}\p{Lt}&&[^\x{560}-\x{588}\x{10c7}-\x{10ff}\x{1c80}-\x{1c8a}\x{2d00}-\x{2d2d}\x{a790}-\x{a7fa})"
     R"(\x{ab30}-\x{ab68}\x{10570}-\x{105bc}\x{10d50}-\x{10d85}\x{16e40}-\x{1df2a}]]+)",
     R"(\s?[!-/:-~\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff5e}\x{2018}-\x{201f}\x{3000}-\x{3002}]+)", R"(\s+$)",
     kDeepseekEastAsian});

constexpr WordRules kLlama3Rules{.pattern = kLlama3Words, .whole_words = true};
constexpr WordRules kQwen2Rules{.pattern = kQwen2Words, .composes = true};
constexpr WordRules kTekkenRules{.pattern = kTekkenWords, .whole_words = true};
constexpr WordRules kTinyAyaRules{.pattern = kO200kWords, .first_cuts = kThousandsCuts};

constexpr auto kNamedRules = std::to_array<NamedRules>({
    {"default"},
    {"gpt-2"},
    {"olmo", {.composes = true}},
    {"smollm", {.single_digits = true}},
    {"refact", {.single_digits = true}},
    {"starcoder", {.single_digits = true}},
    {"exaone", {.single_digits = true}},
    {"command-r", {.single_digits = true, .composes = true}},
    {"llama-bpe", kLlama3Rules, true},
    {"llama3", kLlama3Rules, true},
    {"llama-v3", kLlama3Rules, true},
    {"falcon3", kLlama3Rules, true},
    {"lfm2", kLlama3Rules, true},
    {"glm4", kLlama3Rules},
    {"glm5", kLlama3Rules},
    {"chatglm-bpe", {.pattern = kLlama3Words}},
    {"dbrx", {.pattern = kLlama3Words}},
    {"smaug-bpe", {.pattern = kLlama3Words}},
    {"qwen2", kQwen2Rules},
    {"deepseek-r1-qwen", kQwen2Rules},
    {"qwen35", {.pattern = kQwen35Words}},  // the original composes, but the ids that come with llama.cpp do not
    {"tekken", kTekkenRules, true},
    {"pixtral", kTekkenRules, true},
    {"gpt-4o", {.pattern = kO200kWords}},
    {"llama4", {.pattern = kO200kWords}},
    {"minimax-m2", {.pattern = kO200kWords}},
    {"tiny_aya", kTinyAyaRules},
    {"kimi-k2", {.pattern = kKimiWords, .whole_words = true}},
    {"deepseek-v3", {.pattern = kDeepseekV3Words, .first_cuts = kDeepseekV3Cuts}},
    {"deepseek-llm", {.pattern = R"(\p{N})", .first_cuts = kDeepseekLlmCuts}},
    {"deepseek-coder", {.pattern = R"(\p{N})", .first_cuts = kDeepseekCoderCuts}},
});

}  // namespace

std::span<const NamedRules> named_word_rules() { return kNamedRules; }

}  // namespace estafet::bpe
