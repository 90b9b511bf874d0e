/* The command's side of check/describer.h. */
#pragma once

void vb_answer_library(const char *json, const char *program);
