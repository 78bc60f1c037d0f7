#pragma once

#include <string>

#include "api/served_model.h"

namespace estafet::api {

// A digest of the weights, the vocabulary, the chat template and the generation defaults: what in a checkpoint
// decides an answer. It does not depend on the device.
std::string identity_of(const ServedModel& model);

}  // namespace estafet::api
