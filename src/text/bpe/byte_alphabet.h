#pragma once

#include <optional>
#include <string>
#include <string_view>

// The two ways in which a vocabulary spells raw bytes.
namespace estafet::bpe {

// GPT-2's printable character for each byte.
void append_byte_level(std::string& spelling, std::string_view bytes);
// Nothing if a character stands for no byte.
std::optional<std::string> from_byte_level(std::string_view spelling);

// SentencePiece's "<0x0A>".
std::string fallback_spelling(unsigned char byte);
std::optional<char> from_fallback_spelling(std::string_view spelling);

}  // namespace estafet::bpe
