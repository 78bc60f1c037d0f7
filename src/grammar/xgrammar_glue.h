#pragma once

#include <xgrammar/compiler.h>

#include <functional>
#include <string>

// What Estafet needs of xgrammar beyond its public headers.
namespace estafet::grammar {

// Computes the masks that a dynamic compilation left for later. Unlike an eager compilation it can give up: it calls
// `check` before each, which may throw.
void compute_masks(xgrammar::CompiledGrammar& compiled, const std::function<void()>& check);

// The first warning on this thread since the last call, or nothing. The library warns of syntax that it ignores.
std::string take_library_warning();

}  // namespace estafet::grammar
