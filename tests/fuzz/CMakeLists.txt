# NAME.cpp becomes NAME_fuzzer. Only the preset `fuzz` comes here, and it instruments the modules too.
add_custom_target(fuzzers)

function(estafet_fuzzer name)
  list(TRANSFORM ARGN PREPEND estafet_)
  add_executable(${name}_fuzzer ${name}.cpp)
  target_link_libraries(${name}_fuzzer PRIVATE ${ARGN})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzzer)
endfunction()

estafet_fuzzer(safetensors checkpoint)
estafet_fuzzer(gguf checkpoint text)
estafet_fuzzer(tokenizer text)
estafet_fuzzer(jinja text)
estafet_fuzzer(wire transfer net messaging http)
estafet_fuzzer(disk_entry tiers)
estafet_fuzzer(tool_calls text)
estafet_fuzzer(grammars grammar)
