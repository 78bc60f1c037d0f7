#include "backend/device_suite.h"

namespace estafet {

INSTANTIATE_TEST_SUITE_P(Cpu, DeviceSuite, testing::Values([] { return make_cpu_backend({.threads = 2}); }));

}  // namespace estafet
