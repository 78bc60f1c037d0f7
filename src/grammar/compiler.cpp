#include "grammar/compiler.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/processor_time.h"
#include "grammar/rules.h"
#include "grammar/utf8_filter.h"
#include "grammar/xgrammar_glue.h"

namespace estafet::grammar {
namespace {

constexpr size_t kMaxCachedBytes = size_t{256} << 20U;

class LibraryMatcher final : public Matcher {
 public:
  LibraryMatcher(const xgrammar::CompiledGrammar& compiled, std::shared_ptr<const Utf8Filter> utf8)
      : matcher_(compiled),
        utf8_(std::move(utf8)),
        words_(xgrammar::GetBitmaskSize(compiled.GetTokenizerInfo().GetVocabSize())) {}

  bool follow(std::span<const TokenId> output) override {
    for (; followed_ < output.size(); ++followed_) {
      if (!matcher_.IsTerminated() && !matcher_.AcceptToken(output[followed_])) return false;
      utf8_state_ = utf8_->after(utf8_state_, output[followed_]);
    }
    return true;
  }

  TokenMask next_tokens(std::span<const TokenId> output) override {
    TokenMask mask(words_);
    try {
      if (failure().empty() && fill(mask, output)) return mask;
    } catch (const std::exception& error) {
      const std::scoped_lock lock(mutex_);
      failure_ = error.what();
    }
    std::ranges::fill(mask, 0);
    for (const int token : matcher_.GetStopTokenIds()) mask[token / kMaskWordBits] |= 1U << (token % kMaskWordBits);
    return mask;
  }

  std::string failure() const override {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

 private:
  // False once an end token has come.
  bool fill(TokenMask& mask, std::span<const TokenId> output) {
    const Duration deadline = processor_time_of_thread() + kMaxMaskTime;
    if (!follow(output)) fail(ErrorKind::kInternal, "a token was sampled that the grammar does not allow");
    if (matcher_.IsTerminated()) return false;
    DLTensor tensor{
        .data = mask.data(), .device = {kDLCPU, 0}, .ndim = 1, .dtype = xgrammar::GetBitmaskDLType(), .shape = &words_};
    matcher_.FillNextTokenBitmask(&tensor);
    utf8_->narrow(mask, utf8_state_);
    if (std::ranges::all_of(mask, [](uint32_t word) { return word == 0; })) {
      fail(ErrorKind::kInvalid, "no token can continue the output");
    }
    if (processor_time_of_thread() > deadline) {
      fail(ErrorKind::kInvalid, "one token took it more than {} s", kMaxMaskTime.count());
    }
    return true;
  }

  xgrammar::GrammarMatcher matcher_;
  std::shared_ptr<const Utf8Filter> utf8_;
  Utf8Filter::State utf8_state_ = 0;
  int64_t words_;
  size_t followed_ = 0;
  mutable std::mutex mutex_;
  std::string failure_;
};

class LibraryGrammar final : public Grammar {
 public:
  LibraryGrammar(xgrammar::CompiledGrammar compiled, std::shared_ptr<const Utf8Filter> utf8)
      : compiled_(std::move(compiled)), utf8_(std::move(utf8)) {}

  std::shared_ptr<Matcher> start() const override { return std::make_shared<LibraryMatcher>(compiled_, utf8_); }

 private:
  xgrammar::CompiledGrammar compiled_;
  std::shared_ptr<const Utf8Filter> utf8_;
};

// The library never allows a token without text, unless it is an end token.
std::vector<std::string> texts_of(const Vocabulary& vocabulary) {
  std::vector<std::string> texts(vocabulary.size);
  for (TokenId token = 0; token < vocabulary.size; ++token) {
    if (!vocabulary.tokenizer.is_special(token) || std::ranges::count(vocabulary.markers, token) > 0) {
      texts[token] = vocabulary.tokenizer.token_bytes(token);
    }
  }
  return texts;
}

xgrammar::CompiledGrammar compile_in_time(xgrammar::GrammarCompiler& library, const std::string& ebnf) {
  const Time deadline = Clock::now() + kMaxCompileTime;
  take_library_warning();
  xgrammar::CompiledGrammar compiled = library.CompileGrammar(ebnf, std::string(Rules::kStartRule));
  if (const std::string warning = take_library_warning(); !warning.empty()) {
    fail(ErrorKind::kInvalid, "a pattern or rule is not supported ({})", warning);
  }
  if (!compute_masks(compiled, deadline)) {
    fail(ErrorKind::kInvalid, "it takes more than {} s to compile; simplify it", kMaxCompileTime.count());
  }
  return compiled;
}

}  // namespace

struct Compiler::State {
  Vocabulary vocabulary;
  std::optional<xgrammar::GrammarCompiler> library;
  std::shared_ptr<const Utf8Filter> utf8;
  size_t cached_bytes = 0;
  std::mutex mutex;  // guards only `cache`
  std::unordered_map<std::string, std::shared_ptr<const Grammar>> cache;
};

Compiler::Compiler(Vocabulary vocabulary) : state_(new State{.vocabulary = std::move(vocabulary)}) {}

Compiler::~Compiler() = default;

std::shared_ptr<const Grammar> Compiler::find(const std::string& ebnf) const {
  const std::scoped_lock lock(state_->mutex);
  const auto found = state_->cache.find(ebnf);
  return found == state_->cache.end() ? nullptr : found->second;
}

// The library's cache shares masks between grammars. It also keeps each grammar without knowing the size of its masks,
// so it is emptied along with ours, and after a failure.
std::shared_ptr<const Grammar> Compiler::compile(const std::string& ebnf) {
  if (auto known = find(ebnf)) return known;
  State& state = *state_;
  if (!state.library) {
    const std::vector<std::string> texts = texts_of(state.vocabulary);
    const xgrammar::TokenizerInfo tokens(texts, xgrammar::VocabType::RAW, count_of(texts), state.vocabulary.end_tokens);
    state.utf8 = std::make_shared<const Utf8Filter>(texts);
    state.library.emplace(tokens, /*max_threads=*/1, /*cache_enabled=*/true, kMaxCachedBytes,
                          /*enable_dynamic_compilation=*/true);
  }
  if (state.cached_bytes > kMaxCachedBytes) {
    state.cached_bytes = 0;
    state.library->ClearCache();
    const std::scoped_lock lock(state.mutex);
    state.cache.clear();
  }
  try {
    const xgrammar::CompiledGrammar compiled = compile_in_time(*state.library, ebnf);
    state.cached_bytes += compiled.MemorySizeBytes() + (2 * ebnf.size());
    const std::scoped_lock lock(state.mutex);
    return state.cache[ebnf] = std::make_shared<const LibraryGrammar>(compiled, state.utf8);
  } catch (const std::exception& error) {
    state.library->ClearCache();
    fail(ErrorKind::kInvalid, "{:.400}", error.what());
  }
}

}  // namespace estafet::grammar
