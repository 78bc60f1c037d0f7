# Toolchain file: the compiler and libraries of .env/, with no activation and none of its -march flags.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
set(prefix ${root}/.env)
set(CMAKE_CXX_COMPILER ${prefix}/bin/clang++)
set(CMAKE_MAKE_PROGRAM ${prefix}/bin/ninja CACHE FILEPATH "")
set(CMAKE_CXX_COMPILER_LAUNCHER ${prefix}/bin/ccache base_dir=${root} compiler_check=content CACHE STRING "")
set(CMAKE_PREFIX_PATH ${prefix})
set(PKG_CONFIG_EXECUTABLE ${prefix}/bin/pkg-config CACHE FILEPATH "")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-B${prefix}/bin -fuse-ld=mold -L${prefix}/lib -Wl,-rpath,${prefix}/lib")
