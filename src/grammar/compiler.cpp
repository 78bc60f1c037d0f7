#include "grammar/compiler.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <semaphore>
#include <set>
#include <string>
#include <utility>

#include "base/byte_cache.h"
#include "base/error.h"
#include "grammar/answer.h"

namespace estafet::grammar {
namespace {

constexpr int64_t kMaxCachedBytes = int64_t{256} << 20U;
constexpr int kMostHeavyCompilations = 4;
constexpr int kHeavyNiceness = 10;
// How soon a compilation that waits notices that it is abandoned.
constexpr std::chrono::milliseconds kWaitSlice{50};

struct Outcome {
  std::shared_ptr<const Grammar> grammar;
  std::optional<Error> failure;
  size_t bytes = 0;

  std::shared_ptr<const Grammar> get() const {
    if (failure) throw Error(*failure);
    return grammar;
  }
};

std::vector<std::string> texts_of(const Vocabulary& vocabulary) {
  std::vector<std::string> texts(vocabulary.size);
  for (TokenId token = 0; token < vocabulary.size; ++token) {
    if (!vocabulary.tokenizer.is_special(token) || std::ranges::count(vocabulary.markers, token) > 0) {
      texts[token] = vocabulary.tokenizer.token_bytes(token);
    }
  }
  for (const TokenId token : vocabulary.end_tokens) texts[token].clear();
  return texts;
}

}  // namespace

class Compiler::State {
 public:
  explicit State(Vocabulary vocabulary) : vocabulary_(std::move(vocabulary)) {}

  std::shared_ptr<const Grammar> find(const AnswerForm& form) {
    const std::string key = to_hex(form.digest());
    const std::scoped_lock lock(mutex_);
    const auto known = cache_.find(key);
    return known != nullptr ? known->get() : nullptr;
  }

  std::shared_ptr<const Grammar> compile(const AnswerForm& form, const std::atomic<bool>& abandoned) {
    const std::string key = to_hex(form.digest());
    std::unique_lock lock(mutex_);
    while (running_.contains(key) && !abandoned) ended_.wait_for(lock, kWaitSlice);
    if (const auto known = cache_.find(key)) return known->get();
    if (abandoned) return nullptr;
    running_.insert(key);
    lock.unlock();
    const Outcome outcome = attempt(form, abandoned);
    lock.lock();
    running_.erase(key);
    ended_.notify_all();
    // One that is larger than the cache took the most work, so it is kept in place of all others.
    const auto bytes = std::min<int64_t>(outcome.bytes, kMaxCachedBytes);
    if (bytes > 0) cache_.put(key, std::make_shared<const Outcome>(outcome), bytes);
    return outcome.get();
  }

 private:
  // An outcome has no bytes if it is not to be cached: the work was abandoned, or failed through no fault of the form.
  Outcome attempt(const AnswerForm& form, const std::atomic<bool>& abandoned) {
    constexpr size_t kEntryBytes = 1024;
    bool is_heavy = false;
    Effort effort(abandoned, [&] {
      setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kHeavyNiceness);
      while (!is_heavy && !abandoned) is_heavy = heavy_places_.try_acquire_for(kWaitSlice);
    });
    Outcome outcome;
    try {
      outcome.grammar = build(form, effort);
      // A step allocates about a byte.
      outcome.bytes = kEntryBytes + effort.spent() + (outcome.grammar->ebnf ? outcome.grammar->ebnf->bytes() : 0);
    } catch (const Error& error) {
      outcome = {
          .failure = Error(ErrorKind::kInvalid, error.what(), error.field().empty() ? form.path() : error.field()),
          .bytes = kEntryBytes};
    } catch (const std::exception& error) {
      outcome.failure.emplace(ErrorKind::kInternal, error.what(), form.path());
    } catch (const Effort::Abandoned&) {
      outcome = {};
    }
    if (is_heavy) heavy_places_.release();
    return outcome;
  }

  std::shared_ptr<const Grammar> build(const AnswerForm& form, Effort& effort) {
    std::call_once(masks_made_, [&] { masks_ = std::make_shared<const TokenMasks>(texts_of(vocabulary_)); });
    RuleSet rules(effort);
    auto grammar = std::make_shared<Grammar>(
        Grammar{.start = add_answer(rules, form), .masks = masks_, .end_tokens = vocabulary_.end_tokens});
    grammar->rules = rules.release();
    if (form.document && form.document->kind == AnswerForm::Kind::kEbnf) {
      std::call_once(ebnf_made_, [&] { ebnf_.emplace(masks_->texts(), vocabulary_.end_tokens); });
      grammar->ebnf = ebnf_->compile(form.document->source, effort);
    }
    return grammar;
  }

  Vocabulary vocabulary_;
  std::once_flag masks_made_;
  std::shared_ptr<const TokenMasks> masks_;
  std::once_flag ebnf_made_;
  std::optional<EbnfCompiler> ebnf_;
  std::counting_semaphore<> heavy_places_{kMostHeavyCompilations};

  std::mutex mutex_;  // guards what follows
  std::condition_variable ended_;
  std::set<std::string> running_;
  ByteCache<Outcome> cache_{kMaxCachedBytes};
};

Compiler::Compiler(Vocabulary vocabulary) : state_(std::make_unique<State>(std::move(vocabulary))) {}

Compiler::~Compiler() = default;

std::shared_ptr<const Grammar> Compiler::find(const AnswerForm& form) const { return state_->find(form); }

std::shared_ptr<const Grammar> Compiler::compile(const AnswerForm& form, const std::atomic<bool>& abandoned) {
  return state_->compile(form, abandoned);
}

}  // namespace estafet::grammar
