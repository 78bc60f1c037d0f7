#include <algorithm>
#include <memory>
#include <utility>

#include "base/json.h"
#include "grammar/rules/containers.h"

namespace estafet::grammar {
namespace {

class ArrayRule final : public Rule {
 public:
  explicit ArrayRule(ArrayLayout layout) : layout_(std::move(layout)) {}

  void start(Run& run, const Next& next, const Barred& barred) const override {
    run.start(*layout_.punctuation.open, then(next, [=, this](Run& later, const Match&) {
      auto state = std::make_shared<State>(State{.next = next, .tells_value = barred != nullptr});
      state->met.resize(layout_.demands.size());
      for (const Value& value : barred ? *barred : std::vector<Value>()) {
        if (value->is_array()) state->rivals.push_back(value);
      }
      go_on(later, state);
    }));
  }

 private:
  struct State {
    Next next;
    bool tells_value = false;
    int64_t size = 0;
    std::vector<Value> items;   // if they are needed
    std::vector<Value> rivals;  // the barred lists that start with them
    std::vector<int64_t> met;   // for each demand
  };
  using Shared = std::shared_ptr<const State>;

  const Slot& slot_at(int64_t index) const { return layout_.slots[std::min<size_t>(index, layout_.slots.size() - 1)]; }

  // The most items that there can be.
  int64_t capacity() const {
    int64_t most = 0;
    while (most < std::ssize(layout_.slots) && count_slot_values(layout_.slots[most]) > 0) ++most;
    if (most == std::ssize(layout_.slots)) {
      const int64_t values = count_slot_values(layout_.slots.back());
      most = layout_.distinct && values < kManyValues ? most - 1 + values : Counts::kUnbounded;
    }
    return std::min(most, layout_.size.highest);
  }

  // Whether the demands can still be met after `size` items. Each further item is counted on for only one.
  bool has_room(int64_t size, const std::vector<int64_t>& met) const {
    int64_t owed = 0;
    const int64_t most = capacity();
    for (size_t demand = 0; demand < met.size(); ++demand) {
      if (met[demand] > layout_.demands[demand].highest) return false;
      const int64_t missing = std::max<int64_t>(layout_.demands[demand].lowest - met[demand], 0);
      const auto meets = [&](const Variant& variant) {
        return ((variant.meets >> demand) & 1U) != 0 && variant.rule->is_possible();
      };
      int64_t chances = 0;
      for (int64_t at = size; at < most && chances < missing; ++at) {
        const bool may_meet = std::ranges::any_of(slot_at(at), meets);
        const bool is_last = at + 1 >= std::ssize(layout_.slots);
        if (may_meet) chances += is_last ? most - at : 1;
        if (is_last) break;
      }
      if (chances < missing) return false;
      owed += missing;
    }
    return size + owed <= most;
  }

  static std::vector<int64_t> met_after(std::vector<int64_t> met, const Variant& variant) {
    for (size_t demand = 0; demand < met.size(); ++demand) met[demand] += (variant.meets >> demand) & 1U;
    return met;
  }

  int64_t ways_after(int64_t size) const {
    constexpr int64_t kMostCounted = 64;
    const int64_t most = capacity();
    if (most - size > kMostCounted) return kManyValues;
    int64_t ways = 0;
    for (int64_t at = most; at >= size; --at) {
      ways = at_most_many((at >= layout_.size.lowest ? 1 : 0) + (ways * count_slot_values(slot_at(at))));
    }
    return ways;
  }

  void go_on(Run& run, const Shared& state) const {
    if (may_close(*state)) {
      run.start(*layout_.punctuation.close, then(state->next, [state](Run& later, const Match&) {
        std::shared_ptr<Json> value = state->tells_value ? std::make_shared<Json>(Json::array()) : nullptr;
        for (size_t at = 0; value && at < state->items.size(); ++at) value->push_back(*state->items[at]);
        later.finish(state->next, {.value = value});
      }));
    }
    if (std::ranges::none_of(slot_at(state->size), [&](const Variant& variant) { return may_add(*state, variant); })) {
      return;
    }
    run.start(state->size == 0 ? *layout_.punctuation.lead : *layout_.punctuation.separator,
              then(state->next, [this, state](Run& later, const Match&) { start_item(later, state); }));
  }

  bool may_close(const State& state) const {
    for (size_t demand = 0; demand < state.met.size(); ++demand) {
      if (state.met[demand] < layout_.demands[demand].lowest) return false;
    }
    return state.size >= layout_.size.lowest &&
           std::ranges::none_of(state.rivals, [&](const Value& rival) { return std::ssize(*rival) == state.size; });
  }

  bool may_add(const State& state, const Variant& variant) const {
    if (!variant.rule->is_possible() || !has_room(state.size + 1, met_after(state.met, variant))) return false;
    const int64_t longer =
        std::ranges::count_if(state.rivals, [&](const Value& rival) { return std::ssize(*rival) > state.size; });
    return longer == 0 || longer < variant.rule->values() * ways_after(state.size + 1);
  }

  Barred barred_items(const State& state) const {
    if (!state.tells_value && !layout_.distinct) return nullptr;
    std::vector<const Json*> parts;
    for (const Value& rival : state.rivals) {
      if (std::ssize(*rival) > state.size) parts.push_back(&(*rival)[state.size]);
    }
    auto barred = std::make_shared<std::vector<Value>>(*exhausted_parts(parts, ways_after(state.size + 1)));
    if (layout_.distinct) barred->insert(barred->end(), state.items.begin(), state.items.end());
    return barred;
  }

  void start_item(Run& run, const Shared& state) const {
    const Barred barred = barred_items(*state);
    for (const Variant& variant : slot_at(state->size)) {
      if (!may_add(*state, variant)) continue;
      const auto add = [this, state, &variant](Run& later, const Match& item) {
        auto longer = std::make_shared<State>(*state);
        longer->met = met_after(state->met, variant);
        if (state->tells_value || layout_.distinct) longer->items.push_back(item.value);
        std::erase_if(longer->rivals, [&](const Value& rival) {
          return std::ssize(*rival) <= state->size || (*rival)[state->size] != *item.value;
        });
        ++longer->size;
        go_on(later, longer);
      };
      run.start_shared(*variant.rule, then(state->next, add), barred);
    }
  }

  int64_t count_values() const override {
    const bool fits = layout_.size.lowest <= capacity() && has_room(0, std::vector<int64_t>(layout_.demands.size()));
    return fits ? ways_after(0) : 0;
  }

  ArrayLayout layout_;
};

}  // namespace

const Rule* add_array(RuleSet& rules, ArrayLayout layout) { return rules.make<ArrayRule>(std::move(layout)); }

}  // namespace estafet::grammar
