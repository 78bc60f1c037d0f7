#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/layers/streams.h"

namespace estafet {

// Normalises each stream alone, with gains of its own.
class StreamNorm {
 public:
  StreamNorm(const Loader& loader, const std::string& name, const Streams& streams, const NormForm& form);

  // Into a new buffer.
  Tensor run(Pass& pass, Tensor input) const;

 private:
  Streams streams_;
  std::vector<std::unique_ptr<Norm>> norms_;
};

struct GatedConnectionSpec {
  Streams streams;
  int rank = 0;
  NormForm norm;
};

// The mean of the normalised streams, after a low-rank projection of them has gated each element. Every rank does all
// of it. `loader` is at the connection.
std::unique_ptr<Connection> load_gated_connection(const Loader& loader, const GatedConnectionSpec& spec, Reader reader);

}  // namespace estafet
