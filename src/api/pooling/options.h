#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace estafet {

// What a classifier's logits go through. kSoftmax of one label is the sigmoid.
enum class LabelActivation : uint8_t { kNone, kSigmoid, kSoftmax };

// How a query and a document become one input.
enum class PairForm : uint8_t { kSeparated, kJoined, kTemplate };

// Of a model that gives vectors, and no text.
struct PoolingOptions {
  int size = 0;                     // of a vector
  std::vector<std::string> labels;  // none for an embedder
  // Unless a request says otherwise: whether an embedding is normalised, or logits are activated.
  bool activates = true;
  bool lower_case = false;

  int dimensions = 0;                   // that an embedding is cut to by default; 0 is all
  std::vector<int> allowed_dimensions;  // empty for any

  LabelActivation activation = LabelActivation::kSoftmax;
  double logit_mean = 0;  // is subtracted from each logit, which is then divided by the next
  double logit_sigma = 1;
  PairForm pair_form = PairForm::kSeparated;

  bool embeds() const { return labels.empty(); }
};

}  // namespace estafet
