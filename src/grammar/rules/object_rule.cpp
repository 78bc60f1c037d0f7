#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <utility>

#include "base/json.h"
#include "grammar/rules/containers.h"

namespace estafet::grammar {
namespace {

class ObjectRule final : public Rule {
 public:
  explicit ObjectRule(ObjectLayout layout) : layout_(std::move(layout)) {}

  void start(Run& run, const Next& next, const Barred& barred) const override {
    run.start(*layout_.punctuation.open, then(next, [=, this](Run& later, const Match&) {
      auto state = std::make_shared<State>(first_state());
      state->next = next;
      state->tells_value = barred != nullptr;
      for (const Value& value : barred ? *barred : std::vector<Value>()) {
        if (value->is_object()) state->rivals.push_back(value);
      }
      go_on(later, state);
    }));
  }

 private:
  enum class Standing : uint8_t { kOptional, kOwed, kWritten };

  struct State {
    Next next;
    std::vector<Standing> members;
    int64_t size = 0;
    int64_t owed = 0;
    uint32_t unmet = 0;
    Barred other_names = std::make_shared<const std::vector<Value>>();
    std::vector<int64_t> other_counts;
    bool tells_value = false;
    std::map<std::string, Value> values;  // if it does
    std::vector<Value> rivals;            // the barred objects that have these members
  };
  using Shared = std::shared_ptr<const State>;

  State first_state() const {
    State state{.members = std::vector(layout_.members.size(), Standing::kOptional),
                .unmet = layout_.demands,
                .other_counts = std::vector<int64_t>(layout_.others.size())};
    for (size_t member = 0; member < layout_.members.size(); ++member) {
      if (layout_.members[member].required) owe(state, member);
    }
    return state;
  }

  void owe(State& state, size_t member) const {
    for (std::vector<size_t> pending{member}; !pending.empty();) {
      const size_t next = pending.back();
      pending.pop_back();
      if (state.members[next] != Standing::kOptional) continue;
      state.members[next] = Standing::kOwed;
      ++state.owed;
      pending.insert(pending.end(), layout_.members[next].brings.begin(), layout_.members[next].brings.end());
    }
  }

  State with_member(State state, size_t member) const {
    owe(state, member);
    state.members[member] = Standing::kWritten;
    --state.owed;
    ++state.size;
    return state;
  }

  static uint32_t demands_met_by(const Slot& slot) {
    uint32_t bits = 0;
    for (const Variant& variant : slot) bits |= variant.rule->is_possible() ? variant.meets : 0;
    return bits;
  }

  int64_t other_names_left(const State& state, size_t others) const {
    const ObjectLayout::Others& kind = layout_.others[others];
    return count_slot_values(kind.value) > 0 ? kind.name->values() - state.other_counts[others] : 0;
  }

  // Enough further members for these demands: one that meets all, or else one for each.
  int64_t members_to_meet(const State& state, uint32_t unmet) const {
    const auto meets_all = [&](const Variant& variant) {
      return variant.rule->is_possible() && (unmet & ~variant.meets) == 0;
    };
    for (size_t member = 0; unmet != 0 && member < state.members.size(); ++member) {
      if (state.members[member] == Standing::kOptional &&
          std::ranges::any_of(layout_.members[member].value, meets_all)) {
        return 1;
      }
    }
    return std::popcount(unmet);
  }

  // The number of ways to go on to the close, but for the bounds on its size. It is 0 exactly if there is none.
  int64_t ways_on(const State& state, uint32_t unmet) const {
    int64_t ways = 1;
    int64_t most = state.size;
    uint32_t unmet_by_owed = unmet;
    for (size_t member = 0; member < state.members.size(); ++member) {
      if (state.members[member] == Standing::kWritten) continue;
      const Slot& slot = layout_.members[member].value;
      const int64_t values = count_slot_values(slot);
      ways = at_most_many(ways * (values + (state.members[member] == Standing::kOptional ? 1 : 0)));
      most += values > 0 ? 1 : 0;
      unmet &= ~demands_met_by(slot);
      if (state.members[member] == Standing::kOwed) unmet_by_owed &= ~demands_met_by(slot);
    }
    for (size_t others = 0; others < layout_.others.size(); ++others) {
      const int64_t left = other_names_left(state, others);
      if (left <= 0) continue;
      ways = at_most_many(ways * kManyValues);
      most += left;
      unmet &= ~demands_met_by(layout_.others[others].value);
    }
    const int64_t fewest = state.size + state.owed + members_to_meet(state, unmet_by_owed);
    if (unmet != 0 || fewest > layout_.size.highest || most < layout_.size.lowest || layout_.size.is_empty()) return 0;
    return state.size == layout_.size.highest ? 1 : ways;
  }

  std::shared_ptr<const std::vector<bool>> allowed_members(const State& state) const {
    auto allowed = std::make_shared<std::vector<bool>>(state.members.size());
    bool passed_required = false;
    for (size_t at = 0; at < state.members.size(); ++at) {
      const ObjectLayout::Member& member = layout_.members[at];
      if (state.members[at] == Standing::kWritten || count_slot_values(member.value) == 0) continue;
      if (member.required && layout_.in_order && std::exchange(passed_required, true)) continue;
      const bool is_plain = member.brings.empty() && state.unmet == 0;
      (*allowed)[at] = is_plain ? state.members[at] == Standing::kOwed || state.size + state.owed < layout_.size.highest
                                : ways_on(with_member(state, at), state.unmet & ~demands_met_by(member.value)) > 0;
    }
    return allowed;
  }

  bool allows_others(const State& state, size_t others) const {
    const int64_t later = members_to_meet(state, state.unmet & ~demands_met_by(layout_.others[others].value));
    return (state.owed == 0 || !layout_.in_order) && other_names_left(state, others) > 0 &&
           state.size + state.owed + later < layout_.size.highest;
  }

  void go_on(Run& run, const Shared& state) const {
    const auto is_equal = [&](const Value& rival) { return std::ssize(*rival) == state->size; };
    const int64_t equal = std::ranges::count_if(state->rivals, is_equal);
    const bool is_complete = state->owed == 0 && state->unmet == 0 && state->size >= layout_.size.lowest;
    if (is_complete && equal == 0) {
      run.start(*layout_.punctuation.close, then(state->next, [state](Run& later, const Match&) {
        std::shared_ptr<Json> value = state->tells_value ? std::make_shared<Json>(Json::object()) : nullptr;
        for (const auto& [name, member] : state->values) (*value)[name] = *member;
        later.finish(state->next, {.value = value});
      }));
    }
    const auto allowed = allowed_members(*state);
    bool may_add = std::ranges::count(*allowed, true) > 0;
    for (size_t others = 0; others < layout_.others.size(); ++others) {
      may_add = may_add || allows_others(*state, others);
    }
    const int64_t longer_rivals = std::ssize(state->rivals) - equal;
    if (!may_add || (longer_rivals > 0 && longer_rivals + (is_complete ? 1 : 0) >= ways_on(*state, state->unmet))) {
      return;
    }
    run.start(state->size == 0 ? *layout_.punctuation.lead : *layout_.punctuation.separator,
              then(state->next, [=, this](Run& later, const Match&) { start_name(later, state, allowed); }));
  }

  void start_name(Run& run, const Shared& state, const std::shared_ptr<const std::vector<bool>>& allowed) const {
    const auto after_member = [this, state](Run& later, const Match& name) {
      const ObjectLayout::Member& member = layout_.members[name.index];
      start_value(later, with_member(*state, name.index), member.name, member.value);
    };
    layout_.names->start_among(run, then(state->next, after_member), allowed);
    for (size_t others = 0; others < layout_.others.size(); ++others) {
      if (!allows_others(*state, others)) continue;
      const auto after_other = [this, state, others](Run& later, const Match& name) {
        State longer = *state;
        auto names = std::make_shared<std::vector<Value>>(*state->other_names);
        names->push_back(name.value);
        longer.other_names = std::move(names);
        ++longer.other_counts[others];
        ++longer.size;
        start_value(later, std::move(longer), name.value->get<std::string>(), layout_.others[others].value);
      };
      run.start(*layout_.others[others].name, then(state->next, after_other), state->other_names);
    }
  }

  void start_value(Run& run, State named, const std::string& name, const Slot& slot) const {
    std::erase_if(named.rivals, [&](const Value& rival) { return !rival->contains(name); });
    std::vector<const Json*> parts;
    parts.reserve(named.rivals.size());
    for (const Value& rival : named.rivals) parts.push_back(&rival->at(name));
    const Barred barred = named.tells_value ? exhausted_parts(parts, ways_on(named, 0)) : nullptr;
    const Shared state = std::make_shared<const State>(std::move(named));
    run.start(*layout_.after_name, then(state->next, [=, this, &slot](Run& before_value, const Match&) {
      for (const Variant& variant : slot) {
        if (state->unmet != 0 && ways_on(*state, state->unmet & ~variant.meets) == 0) continue;
        const auto add = [this, state, name, &variant](Run& later, const Match& value) {
          auto longer = std::make_shared<State>(*state);
          longer->unmet &= ~variant.meets;
          if (state->tells_value) longer->values[name] = value.value;
          std::erase_if(longer->rivals, [&](const Value& rival) { return rival->at(name) != *value.value; });
          go_on(later, longer);
        };
        before_value.start_shared(*variant.rule, then(state->next, add), barred);
      }
    }));
  }

  int64_t count_values() const override { return ways_on(first_state(), layout_.demands); }

  ObjectLayout layout_;
};

}  // namespace

const Rule* add_object(RuleSet& rules, ObjectLayout layout) { return rules.make<ObjectRule>(std::move(layout)); }

}  // namespace estafet::grammar
