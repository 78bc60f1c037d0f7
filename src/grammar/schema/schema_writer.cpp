#include "grammar/schema/schema_writer.h"

#include <algorithm>
#include <deque>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "grammar/schema/schema_reader.h"

namespace estafet::grammar {
namespace {

constexpr size_t kMaxVariants = 64;
constexpr size_t kMaxDemands = 32;

std::vector<std::string> strings_among(const std::vector<const Json*>& values) {
  std::set<std::string> strings;
  for (const Json* value : values) {
    if (value->is_string()) strings.insert(value->get<std::string>());
  }
  return {strings.begin(), strings.end()};
}

}  // namespace

// Each list of terms gets its rule before its options, which lets a schema refer to itself.
class SchemaWriter::Document {
 public:
  Document(SchemaWriter& writer, const Json& schema, const SchemaUse& use)
      : writer_(writer),
        rules_(writer.rules_),
        speller_(writer.speller_),
        use_(use),
        reader_(schema, use.lenient, writer.patterns_, rules_.effort()) {}

  const Rule* write(const Json& schema) {
    // Whoever leaves the type out at the top still means the one that the other keywords speak of.
    const Types types = use_.place == Place::kArguments ? kObjectType : types_spoken_of(schema);
    auto* top = rules_.make<ChoiceRule>();
    add_shapes(*top, {{&schema}}, types, use_.place);
    for (; !unwritten_.empty(); unwritten_.pop_front()) {
      const auto& [terms, place] = unwritten_.front()->first;
      add_shapes(*unwritten_.front()->second, terms, kAllTypes, place);
    }
    return top;
  }

 private:
  using Written = std::map<std::pair<Terms, Place>, ChoiceRule*>;

  struct Case {
    Terms terms;
    uint32_t meets = 0;
  };

  // The names that match just these patterns.
  struct Region {
    TextSet names;
    std::set<std::string_view> patterns;
  };

  const Rule* rule_for(const Terms& terms, Place place) {
    const auto [entry, is_new] = written_.try_emplace({reader_.simplified(terms), place});
    if (is_new) {
      entry->second = rules_.make<ChoiceRule>();
      unwritten_.push_back(&*entry);
    }
    return entry->second;
  }

  // The constants of all shapes share one rule for each type: a oneOf of titled constants has a shape for each.
  void add_shapes(ChoiceRule& choice, const Terms& terms, Types types, Place place) {
    static const Json kWords = Json::array({nullptr, false, true});
    std::map<Types, std::set<const Json*, ValueOrder>> constants;
    for (Shape shape : reader_.shapes_of(terms)) {
      shape.types &= types;
      if (!shape.members) {
        add_options(choice, shape, place);
        shape.members = {&kWords[0], &kWords[1], &kWords[2]};
      }
      for (const Json* value : shape.allowed_members()) constants[type_of(*value)].insert(value);
    }
    for (const auto& [type, values] : constants) {
      choice.add(speller_.in_place(speller_.constants({values.begin(), values.end()}, place), type, place));
    }
  }

  void add_options(ChoiceRule& choice, const Shape& shape, Place place) {
    const Types types = shape.types;
    const auto add = [&](Types type, const Rule* rule) { choice.add(speller_.in_place(rule, type, place)); };
    if ((types & kNumberType) != 0) {
      NumberSet numbers = shape.numbers;
      for (const Json* value : shape.barred) {
        if (value->is_number()) numbers.drop(*value);
      }
      add(kNumberType, rules_.make<NumberRule>(std::move(numbers)));
    }
    if ((types & kStringType) != 0) add(kStringType, string_rule(shape, place));
    if ((types & kArrayType) != 0) add(kArrayType, array_rule(shape, place));
    if ((types & kObjectType) != 0) add(kObjectType, object_rule(shape, place));
  }

  bool is_empty(const TextSet& texts) const { return Language(texts, rules_.effort()).count_endings({}, 0) == 0; }

  TextSet texts_of(const Shape& shape) const {
    TextSet texts{.lengths = shape.length};
    for (const TextSet* pattern : shape.patterns) texts.narrow(*pattern, rules_.effort());
    for (const TextSet* format : shape.formats) {
      TextSet both = texts;
      both.narrow(*format, rules_.effort());
      // Zod gives a time without a zone the format "time" too. Its pattern is what it checks.
      if (shape.patterns.empty() || !is_empty(both)) texts = std::move(both);
    }
    return texts;
  }

  const Rule* string_rule(const Shape& shape, Place place) {
    std::vector<std::string> reserved = strings_among(shape.barred);
    if (!reserved.empty()) return speller_.string(texts_of(shape), std::move(reserved), place);
    const Rule*& rule =
        writer_.strings_[{shape.patterns, shape.formats, shape.length.lowest, shape.length.highest, place}];
    return rule != nullptr ? rule : rule = speller_.string(texts_of(shape), {}, place);
  }

  // Splits each case by one more demand: a value meets it by one of `ways`, or else has to meet `otherwise`.
  void split_cases(std::vector<Case>& cases, size_t demand, const Terms& ways, const Terms& otherwise) {
    if (demand >= kMaxDemands) {
      fail(ErrorKind::kUnsupported, "one value has more than {} of 'contains', 'not' and 'oneOf'", kMaxDemands);
    }
    const bool is_always_met =
        std::ranges::any_of(ways, [&](const Term& way) { return reader_.simplified({way}).empty(); });
    for (Case& plain : std::exchange(cases, {})) {
      for (const Term& way : ways) {
        Case meeting{plain.terms, plain.meets | (1U << demand)};
        meeting.terms.push_back(way);
        if (!reader_.shapes_of(meeting.terms).empty()) cases.push_back(std::move(meeting));
      }
      plain.terms.insert(plain.terms.end(), otherwise.begin(), otherwise.end());
      if (!is_always_met) cases.push_back(std::move(plain));
    }
    if (cases.size() > kMaxVariants) {
      fail(ErrorKind::kUnsupported, "'contains', 'not' and 'oneOf' leave more than {} cases for one item",
           kMaxVariants);
    }
  }

  Slot slot_of(const std::vector<Case>& cases, Place container) {
    Slot slot;
    for (const Case& one : cases) slot.push_back({rule_for(one.terms, speller_.place_within(container)), one.meets});
    return slot;
  }

  const Rule* array_rule(const Shape& shape, Place place) {
    ArrayLayout layout{
        .punctuation = speller_.punctuation(kArrayType, place), .size = shape.item_count, .distinct = shape.distinct};
    int64_t last = 0;
    for (const Shape::Items& items : shape.items) {
      last = std::max(last, items.places.lowest + (items.places.is_bounded() ? 1 : 0));
    }
    for (const Shape::Contains& contains : shape.contains) {
      last = std::max(last, contains.from);
      layout.demands.push_back(contains.counts);
    }
    for (int64_t at = 0; at <= last; ++at) {
      rules_.effort().spend(shape.weight());
      std::vector<Case> cases(1);
      for (const Shape::Items& items : shape.items) {
        if (items.places.holds(at)) cases.front().terms.push_back(items.term);
      }
      for (size_t demand = 0; demand < shape.contains.size(); ++demand) {
        const auto& [from, term, counts] = shape.contains[demand];
        if (at >= from) split_cases(cases, demand, {term}, counts.is_bounded() ? Terms{!term} : Terms());
      }
      layout.slots.push_back(slot_of(cases, place));
    }
    return add_array(rules_, std::move(layout));
  }

  Slot member_slot(const Shape& shape, Terms terms, std::optional<std::string_view> name,
                   const SchemaReader::NameTest& matches, Place place) {
    std::vector<Case> cases{{std::move(terms)}};
    for (size_t demand = 0; demand < shape.failed_maps.size(); ++demand) {
      Terms ways = reader_.terms_in_map(*shape.failed_maps[demand], name, matches);
      for (Term& way : ways) way = !way;
      split_cases(cases, demand, ways, {});
    }
    return slot_of(cases, place);
  }

  // Every name that the shape mentions, in order, and perhaps more than once.
  std::vector<std::string_view> listed_names(const Shape& shape) {
    std::vector<std::string_view> names;
    for (const Json* map : shape.maps) {
      for (const auto& member : listed_in(*map, "properties")) names.push_back(member.first);
    }
    for (const auto& member : shape.named) names.push_back(member.first);
    names.insert(names.end(), shape.required.begin(), shape.required.end());
    for (const auto& [name, other] : shape.brings) names.insert(names.end(), {name, other});
    for (const Json* map : shape.failed_maps) {
      for (const auto& member : listed_in(*map, "properties")) names.push_back(member.first);
    }
    for (const Shape& form : reader_.shapes_of(shape.names)) {
      for (const Json* name : form.members.value_or(std::vector<const Json*>())) {
        if (name->is_string()) names.push_back(name->get_ref<const std::string&>());
      }
    }
    return names;
  }

  // The names that propertyNames allows, out of these.
  std::set<std::string_view> allowed_names(const Shape& shape, const std::vector<std::string_view>& names) {
    if (shape.names.empty()) return {names.begin(), names.end()};
    std::set<std::string_view> allowed;
    for (const Shape& form : reader_.shapes_of(shape.names)) {
      rules_.effort().spend(50 * (names.size() + form.weight()));
      const std::vector<std::string> listed = strings_among(form.members ? form.allowed_members() : form.barred);
      for (const std::string_view name : names) {
        if (std::ranges::binary_search(listed, name) == form.members.has_value() && form.fits(name)) {
          allowed.insert(name);
        }
      }
    }
    return allowed;
  }

  const Rule* object_rule(const Shape& shape, Place place) {
    ObjectLayout layout{
        .punctuation = speller_.punctuation(kObjectType, place),
        .after_name = speller_.after_name(place),
        .size = shape.member_count,
        .in_order = !use_.any_order && use_.place != Place::kArguments,
        .demands = static_cast<uint32_t>((uint64_t{1} << std::min(shape.failed_maps.size(), kMaxDemands)) - 1)};
    const std::vector<std::string_view> names = listed_names(shape);
    const std::set<std::string_view> allowed = allowed_names(shape, names);
    std::unordered_map<std::string_view, size_t> numbers;
    std::vector<Spelling> spellings;
    for (const std::string_view name : names) {
      rules_.effort().spend(100 + name.size());
      if (!numbers.emplace(name, layout.members.size()).second) continue;
      ObjectLayout::Member& member = layout.members.emplace_back(std::string(name));
      const std::optional<std::string> spelling = speller_.name(name, place);
      if (!spelling || !allowed.contains(name)) continue;
      spellings.push_back({*spelling, numbers[name]});
      member.value = member_slot(shape, reader_.terms_of_member(shape, name), name, reader_.test_for(name), place);
    }
    for (const std::string_view name : shape.required) layout.members[numbers[name]].required = true;
    for (const auto& [name, other] : shape.brings) layout.members[numbers[name]].brings.push_back(numbers[other]);
    layout.names = rules_.make<SpellingsRule>(std::move(spellings));
    if (takes_other_names(shape, place)) add_other_names(layout, shape, place);
    return add_object(rules_, std::move(layout));
  }

  // A function takes no arguments but its own, unless its schema speaks of others.
  static bool takes_other_names(const Shape& shape, Place place) {
    const auto is_closed = [](const Json* map) {
      return map->contains("additionalProperties") && map->at("additionalProperties") == false &&
             !map->contains("patternProperties");
    };
    const auto is_open = [](const Json* map) {
      return map->contains("additionalProperties") || map->contains("patternProperties");
    };
    return std::ranges::none_of(shape.maps, is_closed) &&
           (place != Place::kArguments || shape.maps.empty() || shape.member_count.lowest > 0 ||
            std::ranges::any_of(shape.maps, is_open));
  }

  std::vector<Region> split_by_patterns(const Shape& shape, TextSet names) {
    std::vector<Region> regions{{std::move(names)}};
    std::set<std::string_view> seen;
    for (const auto& maps : {shape.maps, shape.failed_maps}) {
      for (const Json* map : maps) {
        for (const auto& [pattern, schema] : listed_in(*map, "patternProperties")) {
          if (!seen.insert(pattern).second || reader_.find_pattern(pattern, /*negated=*/false) == nullptr) continue;
          for (const Region& whole : std::exchange(regions, {})) {
            for (const bool negated : {false, true}) {
              const TextSet* side = reader_.find_pattern(pattern, negated);
              Region part = whole;
              if (side != nullptr) part.names.narrow(*side, rules_.effort());
              if (!negated) part.patterns.insert(pattern);
              if (side != nullptr && !is_empty(part.names)) regions.push_back(std::move(part));
            }
          }
          if (regions.size() > kMaxVariants) {
            fail(ErrorKind::kUnsupported, "'patternProperties' has patterns that overlap in more than {} ways",
                 kMaxVariants);
          }
        }
      }
    }
    return regions;
  }

  void add_other_names(ObjectLayout& layout, const Shape& shape, Place place) {
    for (const Shape& form : reader_.shapes_of(shape.names)) {
      if (form.members || (form.types & kStringType) == 0) continue;
      std::set<std::string> reserved;
      for (std::string& name : strings_among(form.barred)) reserved.insert(std::move(name));
      for (const ObjectLayout::Member& member : layout.members) reserved.insert(member.name);
      for (Region& region : split_by_patterns(shape, texts_of(form))) {
        const auto matches = [&](const std::string& pattern) { return region.patterns.contains(pattern); };
        Terms terms;
        for (const Json* map : shape.maps) {
          std::ranges::copy(reader_.terms_in_map(*map, std::nullopt, matches), std::back_inserter(terms));
        }
        if (reader_.shapes_of(terms).empty()) continue;
        rules_.effort().spend(500 + (30 * reserved.size()));
        layout.others.push_back(
            {speller_.other_name(std::move(region.names), {reserved.begin(), reserved.end()}, place),
             member_slot(shape, std::move(terms), std::nullopt, matches, place)});
      }
    }
  }

  SchemaWriter& writer_;
  RuleSet& rules_;
  Speller& speller_;
  SchemaUse use_;
  SchemaReader reader_;
  Written written_;
  std::deque<Written::value_type*> unwritten_;
};

const Rule* SchemaWriter::add(const Json& schema, const SchemaUse& use) {
  if (const size_t bytes = dump_json(schema).size(); bytes > kMaxSchemaBytes) {
    fail(ErrorKind::kInvalid, "it has {} bytes; the limit is {}", bytes, kMaxSchemaBytes);
  }
  const Rule* rule = Document(*this, schema, use).write(schema);
  rules_.settle();
  if (!rule->is_possible()) fail(ErrorKind::kInvalid, "no document can meet it");
  return rule;
}

}  // namespace estafet::grammar
