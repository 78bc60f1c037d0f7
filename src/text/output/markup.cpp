#include "text/output/markup.h"

#include <algorithm>
#include <array>
#include <utility>

#include "text/output/pending_text.h"

namespace estafet {
namespace {

constexpr size_t kMaxMarkupBytes = 1024;
constexpr std::string_view kMarkupSpace = " \n~";

constexpr std::array<std::pair<std::string_view, Hole>, 7> kHoles{{{"{name}", Hole::kName},
                                                                   {"{id}", Hole::kId},
                                                                   {"{key}", Hole::kKey},
                                                                   {"{type}", Hole::kType},
                                                                   {"{quoted}", Hole::kQuoted},
                                                                   {"{any}", Hole::kAny},
                                                                   {"~", Hole::kNewline}}};

// Removes the first piece from `markup`, which is not empty.
MarkupPiece pop_piece(std::string_view& markup) {
  for (size_t at = 0; (at = markup.find_first_of("{~", at)) != std::string_view::npos; ++at) {
    for (const auto& [spelling, hole] : kHoles) {
      if (!markup.substr(at).starts_with(spelling)) continue;
      const MarkupPiece piece{.text = markup.substr(0, at), .hole = at == 0 ? hole : Hole::kNone};
      markup.remove_prefix(at == 0 ? spelling.size() : at);
      return piece;
    }
  }
  return {.text = std::exchange(markup, {})};
}

std::string_view without_markup_space(std::string_view markup) {
  markup.remove_prefix(std::min(markup.find_first_not_of(kMarkupSpace), markup.size()));
  return markup.substr(0, markup.find_last_not_of(kMarkupSpace) + 1);
}

// Where a hole's text ends, or npos if `text` does not show it. `rest` is the markup after the hole.
size_t end_of_hole(Hole hole, std::string_view rest, std::string_view text) {
  const std::string_view next = rest.empty() ? rest : pop_piece(rest).text;
  if (hole == Hole::kAny) return std::min(text.find(next), text.find('\n'));
  std::string stops = hole == Hole::kKey ? "<\n" : "<\" \t\r\n";
  return text.find_first_of(stops.append(next.substr(0, 1)));
}

void capture(MarkupMatch& match, Hole hole, std::string_view text) {
  if (hole == Hole::kName) match.name = text;
  if (hole == Hole::kId) match.id = text;
  if (hole == Hole::kKey) match.key = without_outer_space(text);
  if (hole == Hole::kType) match.type = text;
  if (hole == Hole::kQuoted) match.type = text == "true" ? "string" : "other";
}

MarkupMatch match_within(std::string_view markup, std::string_view text, bool ended) {
  using enum MarkupMatch::Outcome;
  MarkupMatch match{.outcome = kYes};
  size_t& at = match.length;
  const auto skip_space = [&] {
    while (at < text.size() && is_blank(text[at])) ++at;
  };
  while (!markup.empty()) {
    const MarkupPiece piece = pop_piece(markup);
    for (const char byte : piece.text) {
      if (is_blank(byte)) {
        skip_space();
      } else if (at == text.size()) {
        return {.outcome = kUnknown};
      } else if (text[at++] != byte) {
        return {};
      }
    }
    if (piece.hole == Hole::kNewline) skip_space();
    if (piece.hole == Hole::kNone || piece.hole == Hole::kNewline) continue;
    size_t length = end_of_hole(piece.hole, markup, text.substr(at));
    if (length == std::string_view::npos) {
      if (!ended || !markup.empty() || at == text.size()) return {.outcome = kUnknown};
      length = text.size() - at;
    }
    if (length == 0 && piece.hole != Hole::kAny) return {};
    capture(match, piece.hole, text.substr(at, length));
    at += length;
  }
  return match;
}

}  // namespace

std::vector<MarkupPiece> pieces_of(std::string_view markup) {
  std::vector<MarkupPiece> pieces;
  while (!markup.empty()) pieces.push_back(pop_piece(markup));
  return pieces;
}

std::string_view first_text_of(std::string_view markup) {
  markup = without_markup_space(markup);
  return markup.empty() ? markup : without_trailing_space(pop_piece(markup).text);
}

bool starts_with_tag(std::string_view markup) {
  const std::string_view text = first_text_of(markup);
  return text.size() > 2 && text.find_first_of("<[]") == 0;
}

MarkupMatch match_markup(std::string_view markup, std::string_view text, bool ended) {
  markup = without_markup_space(markup);
  if (markup.empty()) return {};
  const bool is_long = text.size() >= kMaxMarkupBytes;
  MarkupMatch match = match_within(markup, text.substr(0, kMaxMarkupBytes), ended && !is_long);
  if (match.is_unknown() && is_long) return {};
  if (match.is_unknown() && ended) match.outcome = MarkupMatch::Outcome::kCut;
  return match;
}

MarkupMatch match_after_space(std::string_view markup, std::string_view text, bool ended) {
  constexpr size_t kMostSpace = 64;
  size_t space = 0;
  while (space < std::min(text.size(), kMostSpace) && is_blank(text[space])) ++space;
  MarkupMatch match = match_markup(markup, text.substr(space), ended);
  match.length += space;
  return match;
}

}  // namespace estafet
