// Each test program is built from its own folder, and this one shares the engine tests' model.
#include "engine/simulator/hashing_model.cpp"  // NOLINT(bugprone-suspicious-include)
