laggard_module(mcp COLD PUBLIC laggard_diagnosis laggard_report laggard_http
  PRIVATE nlohmann_json::nlohmann_json)
set_property(SOURCE protocol.cc PROPERTY COMPILE_DEFINITIONS LAGGARD_VERSION="${PROJECT_VERSION}")
# Answers are small, and optimising nlohmann_json takes most of this folder's build.
target_compile_options(laggard_mcp PRIVATE -O0)
