#pragma once

#include <string>

#include "backend/cpu/kernels/kernels.h"

// Intel's matrix unit. All of this exists only on x86.

namespace estafet::cpu::amx {

// With the vector instructions that its kernels need beyond AVX-512's base.
bool processor_has_it();

// These take AVX-512's set, with its integer dot product, and move the products to the tiles.
void use_hardware_tiles(InstructionSet& set);
void use_software_tiles(InstructionSet& set);

// Asks Linux to let this process use the tiles. Returns why it may not, or nothing.
std::string request_tiles();

// Runs small products on the set's tiles. Returns how they disagree with its vector kernels or with each other, or
// nothing.
std::string check_products(const InstructionSet& set);

}  // namespace estafet::cpu::amx
