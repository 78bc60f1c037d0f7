cmake_minimum_required(VERSION 3.28)
project(estafet VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

option(ESTAFET_TESTS "Build the tests and benchmarks" ON)
option(ESTAFET_FUZZERS "Build the fuzzers; the preset `fuzz` has the flags that they need" OFF)
option(ESTAFET_PCH "Precompile the common headers, for quick edits outside a unity build" OFF)

# Contraction would let the compiler round a vector body and its tail differently.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-missing-designated-field-initializers
                    -Werror)

include(cmake/Dependencies.cmake)
include(cmake/Xgrammar.cmake)
include(cmake/Modules.cmake)

# USES is the include direction: tools/check_includes.py holds every source file to these lines.
estafet_module(base LIBRARIES fmt::fmt nlohmann_json::nlohmann_json spdlog::spdlog OpenSSL::Crypto PkgConfig::xxhash
               Threads::Threads)
estafet_module(checkpoint USES base LIBRARIES CURL::libcurl)
estafet_module(text USES base LIBRARIES PkgConfig::pcre2 PkgConfig::utf8proc)
estafet_module(cache USES base)
estafet_module(scheduler USES cache)
estafet_module(transfer USES cache)
estafet_module(tiers USES transfer)
estafet_module(net USES base LIBRARIES PkgConfig::ucx PkgConfig::ucc OpenSSL::SSL ${CMAKE_DL_LIBS})
estafet_module(sampling USES base LIBRARIES hwy::hwy HOT)
estafet_module(backend USES cache sampling LIBRARIES hwy::hwy PkgConfig::hwloc HOT)
estafet_module(model USES backend checkpoint)
estafet_list_families()
estafet_module(grammar USES text sampling LIBRARIES xgrammar)
estafet_module(engine USES scheduler transfer tiers net model sampling)
estafet_module(cluster USES engine)
estafet_module(replicas USES engine net)
estafet_module(messaging USES cache LIBRARIES PkgConfig::zmq)
estafet_module(http USES base LIBRARIES Boost::headers OpenSSL::SSL)
estafet_module(translation USES http)
estafet_module(api USES engine grammar translation LIBRARIES prometheus-cpp::core)
estafet_module(router USES translation text messaging LIBRARIES prometheus-cpp::core)
estafet_module(bench USES model http)
estafet_module(cli USES api cluster replicas router bench LIBRARIES yaml-cpp::yaml-cpp)
set_property(SOURCE src/base/checksum_simd.cpp APPEND PROPERTY COMPILE_OPTIONS -O2)
set_property(SOURCE src/base/version.cpp APPEND PROPERTY COMPILE_DEFINITIONS ESTAFET_VERSION="${PROJECT_VERSION}")
if(ESTAFET_TESTS)
  target_compile_definitions(tiers_test PRIVATE ESTAFET_TIER_SAMPLE="${PROJECT_SOURCE_DIR}/tests/unit/tiers/sample")
endif()

add_executable(estafet src/main.cpp)
target_link_libraries(estafet PRIVATE estafet_cli)

if(ESTAFET_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
