# The module that exports traces, which the program loads from its ../lib only when it is asked to.
# The cross build's sysroot has no OpenTelemetry, and that program is only for tests.
if(CMAKE_CROSSCOMPILING)
  return()
endif()

find_package(opentelemetry-cpp CONFIG REQUIRED COMPONENTS sdk exporters_otlp_grpc exporters_otlp_http)
set(CMAKE_MODULE_LINKER_FLAGS "${CMAKE_EXE_LINKER_FLAGS}")
add_library(estafet_otlp MODULE src/telemetry/otlp_exporter.cc)
set_target_properties(estafet_otlp PROPERTIES UNITY_BUILD OFF LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
target_include_directories(estafet_otlp PRIVATE src)
target_link_libraries(estafet_otlp PRIVATE opentelemetry-cpp::trace opentelemetry-cpp::otlp_grpc_exporter
                                           opentelemetry-cpp::otlp_http_exporter)
add_dependencies(estafet estafet_otlp)
