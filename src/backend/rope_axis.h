#pragma once

namespace estafet {

// Which of a token's three positions turns a pair of a head: its time, its row or its column. The pairs go to them in
// turn, until the rows' and the columns' sections are spent. GPU kernels call this too.
constexpr int rope_axis(int pair, int row_section, int column_section) {
  const int axis = pair % 3;
  return pair / 3 < (axis == 1 ? row_section : column_section) ? axis : 0;
}

}  // namespace estafet
