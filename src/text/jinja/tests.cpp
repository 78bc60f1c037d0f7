#include <unordered_map>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace estafet::jinja {
namespace {

using UnaryTest = bool (*)(Sandbox&, const Value&);
using BinaryTest = bool (*)(Sandbox&, const Value&, const Value&);

template <Type kType>
bool test_type(Sandbox& /*sandbox*/, const Value& value) {
  return value.is(kType);
}

template <bool kTruth>
bool test_truth(Sandbox& /*sandbox*/, const Value& value) {
  return value.is(Type::kBool) && value.truthy() == kTruth;
}

template <bool kUpper>
bool test_case(Sandbox& sandbox, const Value& value) {
  return has_only_case(sandbox, to_text(sandbox, value), kUpper);
}

template <int kRemainder>
bool test_parity(Sandbox& sandbox, const Value& value) {
  return apply_operator(sandbox, Operator::kModulo, value, Value::integer(2)).as_real() == kRemainder;
}

// Jinja's Undefined has every special method, so it passes the tests that look for one.
bool test_callable(Sandbox& /*sandbox*/, const Value& value) {
  return value.is(Type::kUndefined) || (value.is(Type::kObject) && value.as_object()->callable());
}

bool test_sequence(Sandbox& /*sandbox*/, const Value& value) {
  return is_iterable(value) && !value.is(Type::kObject) && !value.is_dict_view();
}

template <Operator kOperation>
bool test_operator(Sandbox& sandbox, const Value& value, const Value& other) {
  return apply_operator(sandbox, kOperation, value, other).truthy();
}

bool test_divisible(Sandbox& sandbox, const Value& value, const Value& divisor) {
  return !test_operator<Operator::kModulo>(sandbox, value, divisor);
}

bool test_same(Sandbox& sandbox, const Value& value, const Value& other) {
  if (value.type() != other.type()) return false;
  if (value.is(Type::kDict)) return value.as_dict().data() == other.as_dict().data();
  return equal(sandbox, value, other);
}

const std::unordered_map<std::string_view, UnaryTest>& unary_tests() {
  static const std::unordered_map<std::string_view, UnaryTest> table{
      {"boolean", test_type<Type::kBool>},
      {"callable", test_callable},
      {"defined", [](Sandbox&, const Value& value) { return !value.is(Type::kUndefined); }},
      {"escaped", [](Sandbox&, const Value& value) { return value.flavor() == Flavor::kMarkup; }},
      {"even", test_parity<0>},
      {"false", test_truth<false>},
      {"float", test_type<Type::kFloat>},
      {"integer", test_type<Type::kInteger>},
      {"iterable", [](Sandbox&, const Value& value) { return is_iterable(value); }},
      {"lower", test_case<false>},
      {"mapping", test_type<Type::kDict>},
      {"none", test_type<Type::kNone>},
      {"number", [](Sandbox&, const Value& value) { return value.is_number(); }},
      {"odd", test_parity<1>},
      {"sequence", test_sequence},
      {"string", test_type<Type::kString>},
      {"true", test_truth<true>},
      {"undefined", test_type<Type::kUndefined>},
      {"upper", test_case<true>},
  };
  return table;
}

const std::unordered_map<std::string_view, BinaryTest>& binary_tests() {
  static const std::unordered_map<std::string_view, BinaryTest> table{
      {"!=", test_operator<Operator::kNotEqual>},
      {"<", test_operator<Operator::kLess>},
      {"<=", test_operator<Operator::kLessEqual>},
      {"==", test_operator<Operator::kEqual>},
      {">", test_operator<Operator::kGreater>},
      {">=", test_operator<Operator::kGreaterEqual>},
      {"divisibleby", test_divisible},
      {"eq", test_operator<Operator::kEqual>},
      {"equalto", test_operator<Operator::kEqual>},
      {"ge", test_operator<Operator::kGreaterEqual>},
      {"greaterthan", test_operator<Operator::kGreater>},
      {"gt", test_operator<Operator::kGreater>},
      {"in", test_operator<Operator::kIn>},
      {"le", test_operator<Operator::kLessEqual>},
      {"lessthan", test_operator<Operator::kLess>},
      {"lt", test_operator<Operator::kLess>},
      {"ne", test_operator<Operator::kNotEqual>},
      {"sameas", test_same},
  };
  return table;
}

}  // namespace

bool apply_test(Sandbox& sandbox, std::string_view name, const Value& value, const Arguments& arguments) {
  sandbox.scan(name.size());
  if (const auto test = unary_tests().find(name); test != unary_tests().end()) {
    arguments.expect_none();
    return test->second(sandbox, value);
  }
  const auto test = binary_tests().find(name);
  if (test == binary_tests().end()) fail(ErrorKind::kInvalid, "there is no test named '{:.100}'", name);
  return test->second(sandbox, value, arguments.only("other"));
}

}  // namespace estafet::jinja
