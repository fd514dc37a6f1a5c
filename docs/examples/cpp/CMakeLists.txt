cmake_minimum_required(VERSION 4.4)
project(self_attention LANGUAGES CXX)

find_package(attnkit 0.1 REQUIRED)
add_executable(self_attention self_attention.cc)
target_link_libraries(self_attention PRIVATE attnkit::attnkit)
