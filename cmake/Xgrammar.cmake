# xgrammar's wheels have no headers, so it is built from the source that `make` unpacks into the environment.
find_path(XGRAMMAR_ROOT cpp/grammar_matcher.cc PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES _deps/xgrammar REQUIRED)
file(GLOB sources ${XGRAMMAR_ROOT}/cpp/*.cc ${XGRAMMAR_ROOT}/cpp/support/*.cc)
list(FILTER sources EXCLUDE REGEX "/(json_schema_converter|lark_converter|structural_tag)\\.cc$")

set(definitions XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_LOG_CUSTOMIZE=1)
# ThreadSanitizer stays on, since it has to see every synchronisation.
set(options -isystem${XGRAMMAR_ROOT}/cpp -isystem${XGRAMMAR_ROOT}/3rdparty/picojson -g0 -fno-sanitize=address,undefined)

add_library(xgrammar STATIC ${sources})
target_include_directories(xgrammar SYSTEM PUBLIC ${XGRAMMAR_ROOT}/include ${XGRAMMAR_ROOT}/3rdparty/dlpack/include)
target_compile_definitions(xgrammar PRIVATE ${definitions})
target_compile_options(xgrammar PRIVATE -w ${options})
# Without compile commands, clang-tidy leaves it alone.
set_target_properties(xgrammar PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 EXPORT_COMPILE_COMMANDS OFF)

# It shares inline functions with the library, so it is compiled alike.
set_source_files_properties(src/grammar/xgrammar_glue.cpp PROPERTIES COMPILE_DEFINITIONS "${definitions}"
                            COMPILE_OPTIONS "${options}" SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
