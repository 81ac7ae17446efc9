laggard_module(report PUBLIC laggard_model PRIVATE nlohmann_json::nlohmann_json)
include(flame.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/Web.cmake)
