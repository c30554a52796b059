# Our warnings are errors. IREE's headers count as the system's, so that theirs are not.
function(radiance_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Werror)
  target_include_directories(${target} SYSTEM PRIVATE "${IREE_SOURCE_DIR}/runtime/src")
endfunction()
