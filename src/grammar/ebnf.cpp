#include "grammar/ebnf.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/processor_time.h"
#include "grammar/utf8_filter.h"
#include "grammar/xgrammar_glue.h"

namespace estafet::grammar {
namespace {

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
