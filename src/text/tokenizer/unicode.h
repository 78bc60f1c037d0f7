#pragma once

#include <string>
#include <string_view>

// Unicode as the `tokenizers` library sees it. All text is valid UTF-8.
namespace estafet::tokenizer {

// The inside of a regular expression's class of word characters.
inline constexpr std::string_view kWordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";

struct NormalForm {
  bool compatibility = false;
  bool composed = false;
};

std::string to_normal_form(std::string_view text, NormalForm form);
std::string to_lowercase(std::string_view text);
// Decomposes the text, and drops its nonspacing marks.
std::string without_accents(std::string_view text);

bool is_white_space(char32_t point);
bool is_numeric(char32_t point);

// BERT's classes of characters. Its punctuation includes all of ASCII's symbols.
bool is_ideograph(char32_t point);
bool is_unprintable(char32_t point);
bool is_bert_punctuation(char32_t point);

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

bool starts_with_word_character(std::string_view text);
bool ends_with_word_character(std::string_view text);

}  // namespace estafet::tokenizer
