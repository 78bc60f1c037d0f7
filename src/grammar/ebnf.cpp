#include "grammar/ebnf.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/processor_time.h"
#include "base/types.h"
#include "grammar/token_masks.h"
#include "grammar/xgrammar_glue.h"
#include "sampling/constraint.h"

namespace estafet::grammar {
namespace {

// Keeps output valid UTF-8. xgrammar's patterns admit overlong forms and surrogates, which a client would get as
// several U+FFFD.
class Utf8Filter {
 public:
  // What the next byte must be: the start of a character, or one of seven kinds of continuation.
  using State = uint8_t;
  static constexpr State kStateCount = 8;

  explicit Utf8Filter(std::span<const std::string> token_texts);

  // Output starts in the state 0.
  State after(State state, TokenId token) const { return transitions_[token][state] % kStateCount; }
  void narrow(TokenMask& mask, State state) const;

 private:
  std::vector<std::array<State, kStateCount>> transitions_;  // by token; kStateCount where it cannot follow
  std::array<TokenMask, kStateCount> masks_;
};

using Utf8State = Utf8Filter::State;

struct ByteStep {
  Utf8State from;
  uint8_t lowest;
  uint8_t highest;
  Utf8State to;
};

// Unicode's table of well-formed sequences. States 1 to 3 lack that many bytes, and the others a restricted one first.
constexpr std::array<ByteStep, 16> kByteSteps{{{0, 0x00, 0x7f, 0},
                                               {0, 0xc2, 0xdf, 1},
                                               {0, 0xe0, 0xe0, 4},
                                               {0, 0xe1, 0xec, 2},
                                               {0, 0xed, 0xed, 5},
                                               {0, 0xee, 0xef, 2},
                                               {0, 0xf0, 0xf0, 6},
                                               {0, 0xf1, 0xf3, 3},
                                               {0, 0xf4, 0xf4, 7},
                                               {1, 0x80, 0xbf, 0},
                                               {2, 0x80, 0xbf, 1},
                                               {3, 0x80, 0xbf, 2},
                                               {4, 0xa0, 0xbf, 1},
                                               {5, 0x80, 0x9f, 1},
                                               {6, 0x90, 0xbf, 2},
                                               {7, 0x80, 0x8f, 2}}};

Utf8State state_after_text(Utf8State state, std::string_view text) {
  for (const uint8_t byte : text) {
    const auto* step = std::ranges::find_if(kByteSteps, [&](const ByteStep& candidate) {
      return candidate.from == state && byte >= candidate.lowest && byte <= candidate.highest;
    });
    if (step == kByteSteps.end()) return Utf8Filter::kStateCount;
    state = step->to;
  }
  return state;
}

Utf8Filter::Utf8Filter(std::span<const std::string> token_texts) : transitions_(token_texts.size()) {
  for (State state = 0; state < kStateCount; ++state) {
    masks_[state].resize(ceil_div(token_texts.size(), kMaskWordBits));
    for (size_t token = 0; token < token_texts.size(); ++token) {
      transitions_[token][state] = state_after_text(state, token_texts[token]);
      if (transitions_[token][state] != kStateCount) allow_token(masks_[state], static_cast<TokenId>(token));
    }
  }
}

void Utf8Filter::narrow(TokenMask& mask, State state) const {
  for (size_t word = 0; word < mask.size(); ++word) mask[word] &= masks_[state][word];
}

constexpr std::chrono::seconds kMaxCompileTime{20};
constexpr std::chrono::seconds kMaxMaskTime{2};

class LibraryFollower final : public EbnfFollower {
 public:
  LibraryFollower(const xgrammar::CompiledGrammar& compiled, std::shared_ptr<const Utf8Filter> utf8)
      : matcher_(compiled), utf8_(std::move(utf8)) {}

  bool take(TokenId token) override {
    utf8_state_ = utf8_->after(utf8_state_, token);
    return matcher_.AcceptToken(token);
  }

  void allow_next(TokenMask& mask) override {
    const auto deadline = processor_time_of_thread() + kMaxMaskTime;
    TokenMask own(mask.size());
    int64_t words = std::ssize(own);
    DLTensor tensor{
        .data = own.data(), .device = {kDLCPU, 0}, .ndim = 1, .dtype = xgrammar::GetBitmaskDLType(), .shape = &words};
    matcher_.FillNextTokenBitmask(&tensor);
    utf8_->narrow(own, utf8_state_);
    for (size_t word = 0; word < mask.size(); ++word) mask[word] |= own[word];
    if (processor_time_of_thread() > deadline) {
      fail(ErrorKind::kInvalid, "one token took it more than {} s", kMaxMaskTime.count());
    }
  }

  std::unique_ptr<EbnfFollower> fork() const override {
    auto copy = std::make_unique<LibraryFollower>(*this);
    copy->matcher_ = matcher_.Fork();
    return copy;
  }

 private:
  xgrammar::GrammarMatcher matcher_;
  std::shared_ptr<const Utf8Filter> utf8_;
  Utf8Filter::State utf8_state_ = 0;
};

class LibraryGrammar final : public EbnfGrammar {
 public:
  LibraryGrammar(xgrammar::CompiledGrammar compiled, std::shared_ptr<const Utf8Filter> utf8)
      : compiled_(std::move(compiled)), utf8_(std::move(utf8)) {}

  std::unique_ptr<EbnfFollower> start() const override { return std::make_unique<LibraryFollower>(compiled_, utf8_); }
  size_t bytes() const override { return compiled_.MemorySizeBytes(); }

 private:
  xgrammar::CompiledGrammar compiled_;
  std::shared_ptr<const Utf8Filter> utf8_;
};

}  // namespace

struct EbnfCompiler::Tokens {
  xgrammar::TokenizerInfo library;
  std::shared_ptr<const Utf8Filter> utf8;
};

EbnfCompiler::EbnfCompiler(const std::vector<std::string>& token_texts, const std::vector<TokenId>& end_tokens)
    : tokens_(new Tokens{{token_texts, xgrammar::VocabType::RAW, count_of(token_texts), end_tokens},
                         std::make_shared<const Utf8Filter>(token_texts)}) {}

EbnfCompiler::~EbnfCompiler() = default;

std::shared_ptr<const EbnfGrammar> EbnfCompiler::compile(const std::string& ebnf, Effort& effort) const {
  if (ebnf.size() > kMaxEbnfBytes) {
    fail(ErrorKind::kInvalid, "it has {} bytes; the limit is {}", ebnf.size(), kMaxEbnfBytes);
  }
  effort.spend(200 * ebnf.size());
  const auto start = processor_time_of_thread();
  bool is_heavy = false;
  // The library's work cannot be counted, only timed.
  const auto check = [&] {
    const auto time = processor_time_of_thread() - start;
    if (time > kMaxCompileTime) {
      fail(ErrorKind::kInvalid, "it takes more than {} s to compile; simplify it", kMaxCompileTime.count());
    }
    effort.spend(time > std::chrono::seconds(1) && !std::exchange(is_heavy, true) ? Effort::kHeavySteps : 0);
  };
  try {
    take_library_warning();
    xgrammar::GrammarCompiler library(tokens_->library, /*max_threads=*/1, /*cache_enabled=*/false,
                                      /*max_memory_bytes=*/-1, /*enable_dynamic_compilation=*/true);
    xgrammar::CompiledGrammar compiled = library.CompileGrammar(ebnf, "root");
    if (const std::string warning = take_library_warning(); !warning.empty()) {
      fail(ErrorKind::kInvalid, "a pattern or rule is not supported ({})", warning);
    }
    compute_masks(compiled, check);
    return std::make_shared<const LibraryGrammar>(compiled, tokens_->utf8);
  } catch (const std::exception& error) {
    fail(ErrorKind::kInvalid, "{:.400}", error.what());
  }
}

}  // namespace estafet::grammar
