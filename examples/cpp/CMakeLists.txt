cmake_minimum_required(VERSION 3.19)
project(run_package LANGUAGES CXX)

# Python is used only to locate the libraries. To build without it, set TORCH_FOLDER and
# TORCH_EXT_LIBRARY.
function(ask_python variable)
  if(NOT ${variable})
    find_package(Python REQUIRED COMPONENTS Interpreter)
    execute_process(COMMAND ${Python_EXECUTABLE} ${ARGN} OUTPUT_VARIABLE answer
                    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    set(${variable} ${answer} PARENT_SCOPE)
  endif()
endfunction()
ask_python(TORCH_FOLDER -c "print(__import__('torch').__path__[0])")
ask_python(TORCH_EXT_LIBRARY -m torch_ext --library)

add_executable(run_package main.cpp)
target_compile_features(run_package PRIVATE cxx_std_20)

# find_package(Torch) also works, but for a CUDA build of torch it needs the CUDA toolkit.
target_include_directories(run_package SYSTEM PRIVATE ${TORCH_FOLDER}/include)
target_link_directories(run_package PRIVATE ${TORCH_FOLDER}/lib)

# The operators register themselves as their library loads. The program calls nothing in it, so a
# linker that defaults to --as-needed would drop it.
target_link_libraries(run_package PRIVATE
  -Wl,--push-state,--no-as-needed torch torch_cpu c10 ${TORCH_EXT_LIBRARY} -Wl,--pop-state)

# With the CUDA kernels, that library needs more of torch's libraries than the program names. The
# older tag, RPATH, lets it search the program's folders too.
target_link_options(run_package PRIVATE -Wl,--disable-new-dtags)
