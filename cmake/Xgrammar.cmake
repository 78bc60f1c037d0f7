# xgrammar's wheels have no headers, so it is built from the source that `make` unpacks into the environment.
find_path(XGRAMMAR_ROOT cpp/grammar_matcher.cc PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES _deps/xgrammar REQUIRED)
file(GLOB sources ${XGRAMMAR_ROOT}/cpp/*.cc ${XGRAMMAR_ROOT}/cpp/support/*.cc)
list(FILTER sources EXCLUDE REGEX "/(json_schema_converter|lark_converter|structural_tag)\\.cc$")

add_library(xgrammar STATIC ${sources} third_party/xgrammar/glue.cpp)
target_include_directories(xgrammar SYSTEM PUBLIC ${XGRAMMAR_ROOT}/include ${XGRAMMAR_ROOT}/3rdparty/dlpack/include
                           third_party PRIVATE ${XGRAMMAR_ROOT}/cpp ${XGRAMMAR_ROOT}/3rdparty/picojson)
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_LOG_CUSTOMIZE=1)
# ThreadSanitizer stays on, since it has to see every synchronisation.
target_compile_options(xgrammar PRIVATE -w -g0 -fno-sanitize=address,undefined)
# Without compile commands, clang-tidy leaves it alone.
set_target_properties(xgrammar PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 EXPORT_COMPILE_COMMANDS OFF)
