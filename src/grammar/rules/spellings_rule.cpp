#include "grammar/rules/spellings_rule.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "base/json.h"

namespace estafet::grammar {

SpellingsRule::SpellingsRule(std::vector<Spelling> spellings, std::vector<Value> values)
    : spellings_(std::move(spellings)), values_(std::move(values)) {
  std::ranges::sort(spellings_, {}, &Spelling::text);
}

void SpellingsRule::start(Run& run, const Next& next, const Barred& barred) const {
  if (!barred || barred->empty()) return start_among(run, next, nullptr);
  const auto less = [](const Json* left, const Json* right) { return *left < *right; };
  std::set<const Json*, decltype(less)> taken;
  for (const Value& value : *barred) taken.insert(value.get());
  auto allowed = std::make_shared<std::vector<bool>>();
  for (const Value& value : values_) allowed->push_back(!taken.contains(value.get()));
  start_among(run, next, std::move(allowed));
}

void SpellingsRule::start_among(Run& run, const Next& next, std::shared_ptr<const std::vector<bool>> allowed) const {
  go_on(run, {.leaf = this, .next = next, .context = std::move(allowed), .start = run.position()}, 0,
        spellings_.size());
}

void SpellingsRule::take(Run& run, const Path& path, uint8_t byte) const {
  const size_t at = run.position() - 1 - path.start;
  const auto byte_of = [at](const Spelling& spelling) { return static_cast<uint8_t>(spelling.text[at]); };
  const std::span open(spellings_.data() + path.first, spellings_.data() + path.last);
  if (byte < byte_of(open.front()) || byte > byte_of(open.back())) return;
  const auto fitting = std::ranges::equal_range(open, byte, {}, byte_of);
  const auto first = static_cast<uint32_t>(path.first + (fitting.begin() - open.begin()));
  go_on(run, path, first, first + fitting.size());
}

void SpellingsRule::go_on(Run& run, const Path& path, uint32_t first, uint32_t last) const {
  const auto* allowed = static_cast<const std::vector<bool>*>(path.context.get());
  for (; first < last; ++first) {
    const Spelling& spelling = spellings_[first];
    if (allowed != nullptr && !(*allowed)[spelling.index]) continue;
    if (spelling.text.size() > run.position() - path.start) {
      return run.wait({.leaf = this,
                       .next = path.next,
                       .context = path.context,
                       .start = path.start,
                       .first = first,
                       .last = last});
    }
    run.finish(path.next, {.index = spelling.index, .value = values_.empty() ? nullptr : values_[spelling.index]});
  }
}

int64_t SpellingsRule::count_values() const {
  return at_most_many(values_.empty() ? std::ssize(spellings_) : std::ssize(values_));
}

}  // namespace estafet::grammar
